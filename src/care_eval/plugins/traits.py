"""What a strategy's code shows, unrun, of its noise and its matrix products.

No count rests on this. It says which stored cells a correction can reach.
"""

import ast
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from care_eval.plugins.classes import PluginClass
from care_eval.plugins.imports import local_modules
from care_eval.study.fingerprints import part_of

# A word that is added here gives more cells a new key, so add none.
_OF_PRODUCTS = re.compile(
    r"@|(add|badd)?b?mm|(add)?mv|(v|tensor|multi_|vec)?dot|matmul|einsum|inner|cdist|(bi)?linear|conv\dd|jit"
    r"|scaled_dot_product_attention|from_pretrained|weights_only|map_location|transformers"
    r"|Module|Sequential|(Bil|L)inear|Conv\dd|LSTM|GRU|RNN|MultiheadAttention|Transformer\w*"
)


class Traits(NamedTuple):
    ignores_noise: bool
    multiplies: bool


def traits_of(file: Path, found: PluginClass, installed: Collection[str]) -> Traits:
    words = _words(part_of(file.read_bytes(), found.class_name))
    for module in local_modules(file, map(Path, found.files), installed):
        with suppress(OSError, SyntaxError, ValueError):
            words |= _words(ast.parse(module.read_bytes()))
    # A library's class may select for it, and nothing is known of that one.
    selects = not words.isdisjoint({"select", "select_batch", "decode"})
    return Traits(selects and "best" not in words, any(map(_OF_PRODUCTS.fullmatch, words)))


def _words(tree: ast.AST) -> set[str]:
    """The names of variables are left out, since any may be called `best`."""
    words = set()
    for node in ast.walk(tree):
        match node:
            case ast.MatMult():
                words.add("@")
            case ast.Attribute(attr=word) | ast.alias(name=word) | ast.FunctionDef(name=word):
                words.add(word)
            case ast.keyword(arg=str(word)) | ast.ImportFrom(module=str(word)):
                words.add(word)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(word)), *_]):
                words.add(word)
    return words
