"""The folders that a plug-in's code adds to `sys.path`, as far as that can be told without running it."""

import ast
import os.path
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_PARTS = ("parent", "parents")
_METHODS = ("resolve", "absolute", "joinpath", "with_name", "as_posix")
_FUNCTIONS: dict[str, Any] = {"str": str, "fspath": str, "Path": Path} | {
    name: getattr(os.path, name) for name in ("join", "dirname", "abspath", "realpath", "normpath", "expanduser")
}
_UNKNOWN = (LookupError, AttributeError, TypeError, ValueError, OSError, SyntaxError, RecursionError)


def added_folders(file: Path, working_folder: Path) -> Iterator[Path]:
    with suppress(*_UNKNOWN):
        source = file.read_bytes()
        nodes = list(ast.walk(ast.parse(source))) if b"sys.path" in source else []
        names = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
        names["__file__"] = ast.Constant(str(file))
        for node in nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("sys.path.insert", "sys.path.append"):
                with suppress(*_UNKNOWN):
                    yield (working_folder / _value(node.args[-1], names)).resolve()


def _value(node: ast.expr, names: dict[str, ast.expr]) -> Any:
    """Only arithmetic on paths is done."""
    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            return _value(names[node.id], names)
        case ast.BinOp(op=ast.Div()):
            return _value(node.left, names) / _value(node.right, names)
        case ast.BinOp(op=ast.Add()):
            return _value(node.left, names) + _value(node.right, names)
        case ast.Subscript():
            return _value(node.value, names)[_value(node.slice, names)]
        case ast.Attribute() if node.attr in _PARTS:
            return getattr(_value(node.value, names), node.attr)
        case ast.Call(func=ast.Attribute(value=path, attr=method)) if method in _METHODS:
            return getattr(_value(path, names), method)(*(_value(argument, names) for argument in node.args))
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)):
            return _FUNCTIONS[function](*(_value(argument, names) for argument in node.args))
    raise ValueError("It takes running the code.")
