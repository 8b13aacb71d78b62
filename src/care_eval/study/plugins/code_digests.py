"""A digest of what Python source does, blind to its comments, docstrings and layout."""

import ast
from functools import lru_cache
from typing import Any

from care_eval.study.keys import digest

_SPELLING = ("kind", "type_comment")


@lru_cache(maxsize=1024)
def code_digest(source: bytes) -> str | None:
    """None for what is no valid Python."""
    try:
        return digest(_plain(ast.parse(source), docstrings=b"__doc__" in source or b"getdoc" in source))
    except (SyntaxError, ValueError, RecursionError):
        return None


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
