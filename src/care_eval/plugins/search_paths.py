"""Arithmetic on the paths in a plug-in's code, as far as it can be done without running that."""

import ast
import os.path
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

#: Stands for a part of a path that only running the code would tell.
ANY = "*"
#: What working out an expression raises if it is no path.
UNKNOWN = (LookupError, AttributeError, TypeError, ValueError, OSError, SyntaxError, RecursionError)
_PARTS = ("parent", "parents", "stem")
_METHODS = ("resolve", "absolute", "expanduser", "joinpath", "with_name", "with_suffix", "as_posix")
_FUNCTIONS: dict[str, Any] = {"str": str, "fspath": str, "Path": Path, "home": Path.home} | {
    name: getattr(os.path, name) for name in ("join", "dirname", "abspath", "realpath", "normpath", "expanduser")
}
_FIELD = re.compile(r"\{[^{}]*\}|%[\d.]*[sdfg]")


def added_folders(file: Path, working_folder: Path) -> Iterator[Path]:
    """Those that the file adds to `sys.path`."""
    with suppress(*UNKNOWN):
        source = file.read_bytes()
        tree = ast.parse(source if b"sys.path" in source else "")
        names = assigned_in(file, tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("sys.path.insert", "sys.path.append"):
                with suppress(*UNKNOWN):
                    if ANY not in str(folder := path_value(node.args[-1], names)):
                        yield (working_folder / folder).resolve()


def assigned_in(file: Path, tree: ast.Module) -> dict[str, ast.expr]:
    names = {ast.unparse(node.targets[0]): node.value for node in ast.walk(tree) if isinstance(node, ast.Assign)}
    return names | {"__file__": ast.Constant(str(file))}


def path_value(node: ast.expr, names: dict[str, ast.expr]) -> Any:
    def value(inner: ast.expr) -> Any:
        return path_value(inner, names)

    def part(inner: ast.expr) -> Any:
        with suppress(*UNKNOWN):
            return value(inner)
        return ANY

    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            # Without the name itself, so that `path = path / "x"` ends.
            return path_value(names[node.id], {name: each for name, each in names.items() if name != node.id})
        case ast.BinOp(op=ast.Div()):
            return Path(part(node.left), part(node.right))
        case ast.BinOp(op=ast.Add()):
            return part(node.left) + part(node.right)
        case ast.JoinedStr():
            return "".join(
                str(part(each.value if isinstance(each, ast.FormattedValue) else each)) for each in node.values
            )
        case ast.BinOp(op=ast.Mod(), left=form) | ast.Call(func=ast.Attribute(value=form, attr="format")):
            return _FIELD.sub(ANY, value(form))
        case ast.Subscript():
            return value(node.value)[value(node.slice)]
        case ast.Attribute() if node.attr in _PARTS:
            return getattr(value(node.value), node.attr)
        case ast.Call(func=ast.Attribute(value=path, attr=method)) if (
            method in _METHODS and ast.unparse(path) != "os.path"
        ):
            return getattr(value(path), method)(*map(part, node.args))
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function)):
            return _FUNCTIONS[function](*map(part, node.args))
    raise ValueError("It takes running the code.")
