"""A digest of what Python source does, blind to its comments, docstrings and layout."""

import ast
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from care_eval.study.keys import digest

_SPELLING = ("kind", "type_comment")
_SCORING, _GENERATING = ("QuestionTask", "SampleMetric"), ("RemaskingSampler", "RemaskingStrategy", "UnmaskingOrder")


@lru_cache(maxsize=1024)
def code_digest(source: bytes, own: str = "", without: str = "") -> str | None:
    """None for what is no valid Python. See `part_of` for the rest."""
    try:
        return digest(_plain(part_of(source, own, without), docstrings=b"__doc__" in source or b"getdoc" in source))
    except (SyntaxError, ValueError, RecursionError):
        return None


def part_of(source: bytes, own: str = "", without: str = "") -> ast.Module:
    """What a file's models and strategies depend on, or else its class `own`, without a method of that name.

    So a new metric or a mended scorer leaves the fingerprint of what generates as it was.
    """
    tree = ast.parse(source)
    apart = {*_SCORING, *_GENERATING * bool(own)}
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for node in classes:
        apart |= {node.name} if {ast.unparse(base).rpartition(".")[2] for base in node.bases} & apart else set()
    gone: list[ast.AST] = [node for node in classes if node.name in apart - {own}]
    for node in (node for node in classes if node.name == own):
        methods = [each for each in node.body if getattr(each, "name", None) == without]
        if without not in _names(each for each in node.body if each not in methods):
            node.body = [each for each in node.body if each not in methods]
            gone += methods
    while needed := [node for node in gone if node in classes and node.name in _names_kept(tree, gone)]:
        gone = [node for node in gone if node not in needed]
    while spare := _only_for(gone, tree):
        gone += spare
    for line in (node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)):
        line.names = [alias for alias in line.names if alias not in gone]
    tree.body = [node for node in tree.body if node not in gone and getattr(node, "names", None) != []]
    return tree


def _only_for(gone: list[ast.AST], tree: ast.Module) -> list[ast.AST]:
    """The imports, plain functions and constants that nothing uses but what is gone."""
    bound: dict[ast.AST, str] = {}
    for node in tree.body if gone else ():
        match node:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                bound |= {alias: alias.asname or alias.name.partition(".")[0] for alias in aliases}
            case ast.FunctionDef(name=name, decorator_list=[]) | ast.Assign(targets=[ast.Name(id=name)]):
                bound[node] = name
    spare = _names(gone) - _names_kept(tree, gone) if gone else set()
    return [node for node, name in bound.items() if name in spare and node not in gone]


def _names_kept(tree: ast.Module, gone: list[ast.AST]) -> set[str]:
    return _names(node for node in tree.body if node not in gone)


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """Those that are read, as names or attributes."""
    read = (inner for node in nodes for inner in ast.walk(node) if not isinstance(getattr(inner, "ctx", 0), ast.Store))
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in read} - {""}


def _plain(node: Any, docstrings: bool) -> Any:
    """Not `ast.dump`, which changes between Pythons. The fields that they add are empty for older syntax."""
    if isinstance(node, list):
        return [_plain(item, docstrings) for item in node if docstrings or not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _SPELLING and value not in (None, [])}
    if isinstance(node, ast.JoinedStr):
        # Some Pythons leave empty pieces in an f-string.
        fields["values"] = [piece for piece in node.values if not isinstance(piece, ast.Constant) or piece.value]
    return type(node).__name__, {name: _plain(value, docstrings) for name, value in fields.items()}


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)
