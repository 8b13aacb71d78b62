"""The files and folders that a plug-in's code names, found by working out the paths in it without running it."""

import ast
import os.path
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from care_eval.study.fingerprints import part_of

#: Stands for a part of a path that only running the code would tell.
_ANY = "*"
#: What working out an expression raises if it is no path.
_NO_PATH = (LookupError, AttributeError, TypeError, ValueError, OSError, SyntaxError, RecursionError)
# The arithmetic on paths that is worked out.
_PARTS = ("parent", "parents", "stem")
_METHODS = ("resolve", "absolute", "expanduser", "joinpath", "with_name", "with_suffix", "as_posix")
_FUNCTIONS: dict[str, Any] = {"str": str, "fspath": str, "Path": Path, "home": Path.home} | {
    name: getattr(os.path, name) for name in ("join", "dirname", "abspath", "realpath", "normpath", "expanduser")
}
_FIELD = re.compile(r"\{[^{}]*\}|%[\d.]*[sdfg]")
# A call is taken to write or to read a file by its name, or by the mode that it is given.
_WRITES = re.compile(r"write|save|dump|^to_|handler|basicconfig|connect|touch|unlink|remove", re.IGNORECASE)
_READS = re.compile(r"load|read|^from|open", re.IGNORECASE)
_WRITING_MODE = re.compile(r"[bt]?[wax][bt+]{0,2}")
_WEIGHTS = (".safetensors", ".bin")
_SYSTEM = ("/dev", "/proc", "/sys", "/etc", "/usr/share", "/usr/lib", "/usr/bin", "/bin")
_Sources = tuple[tuple[Path, bytes], ...]
_Trees = dict[Path, ast.Module]
#: Those parts of a call that may name a file which it writes, or else which it reads.
_GivenTo = Callable[[ast.Call], list[ast.expr]]


class NamedFiles(NamedTuple):
    #: Written out in full, and not for writing to. A checkpoint's folder ends in `**`.
    certain: list[Path]
    #: It takes running the code to tell whether these are read: their names are built, or the code also writes them.
    possible: list[Path]


def named_files(file: Path, modules: Iterable[Path], own: str | None = None, without: str = "") -> NamedFiles:
    """Those that a plug-in and the modules beside it name. `own` and `without` narrow it to a class: see `part_of`."""
    sources = []
    for path in (file, *(module for module in modules if module.is_relative_to(file.parent))):
        # Whoever imports it reports a fault.
        with suppress(OSError):
            sources.append((path, path.read_bytes()))
    by_file = _all_names(tuple(sources))
    if own is not None and file in by_file:
        tree = part_of(sources[0][1], own, without)
        by_file = by_file | {file: list(_texts(tree, _assigned_in(file, tree)))}
    if not (named := _files(file.parent, (text for texts in by_file.values() for text in texts))):
        return NamedFiles([], [])
    written, read = (_files(file.parent, _names_reaching(tuple(sources), way)) for way in (_written_by, _read_by))
    certain = [path for path, is_exact in named.items() if is_exact and path not in written and path.suffix != ".log"]
    possible = [path for path in named if path not in certain and (path in read or path not in written)]
    return NamedFiles(certain, possible)


def added_folders(file: Path, working_folder: Path) -> Iterator[Path]:
    """The folders that the file adds to `sys.path`."""
    with suppress(*_NO_PATH):
        source = file.read_bytes()
        tree = ast.parse(source if b"sys.path" in source else "")
        names = _assigned_in(file, tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("sys.path.insert", "sys.path.append"):
                with suppress(*_NO_PATH):
                    if _ANY not in str(folder := _path_value(node.args[-1], names)):
                        yield (working_folder / folder).resolve()


def is_covered(path: Path, files: Iterable[str | Path]) -> bool:
    """Whether it is among a plug-in's `files`, or in one of their folders."""
    return any(path == each or (each.name == "**" and path.is_relative_to(each.parent)) for each in map(Path, files))


def is_of_the_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _SYSTEM)) and not path.is_relative_to("/dev/shm")


def _parsed(sources: _Sources) -> _Trees:
    trees = {}
    for file, source in sources:
        with suppress(*_NO_PATH):
            trees[file] = ast.parse(source)
    return trees


@lru_cache(maxsize=32)
def _all_names(sources: _Sources) -> dict[Path, list[str]]:
    return {file: list(_texts(tree, _assigned_in(file, tree))) for file, tree in _parsed(sources).items()}


@lru_cache(maxsize=32)
def _names_reaching(sources: _Sources, given_to: _GivenTo) -> list[str]:
    trees = _parsed(sources)
    names = {file: _assigned_in(file, tree) for file, tree in trees.items()}
    return [text for file, node in _reaching(trees, given_to) for text in _texts(node, names[file])]


def _files(folder: Path, texts: Iterable[str]) -> dict[Path, bool]:
    """The named files that exist, in an order that any copy has, and whether each is named exactly."""
    found: dict[Path, bool] = {}
    for text in dict.fromkeys(texts):
        with suppress(*_NO_PATH, RuntimeError):
            for path in _matches(folder, Path(text).expanduser()):
                found[path] = found.get(path, False) or _ANY not in text
    return found


def _matches(folder: Path, name: Path) -> Iterator[Path]:
    if _ANY in str(name):
        # Without a suffix, or in any folder, it could be any file at all.
        is_telling = name.suffix[1:].isalnum() and str(name).count(f"{_ANY}/") < 2
        paths = [folder / each for each in sorted(glob(str(name), root_dir=folder))] if is_telling else []  # noqa: PTH207
    else:
        paths = [folder / name] if (folder / name).exists() else []
    for path in (path.resolve() for path in paths if path.suffix != ".py" and not is_of_the_system(path)):
        if path.is_file() and not path.name.startswith("."):
            yield path
        elif _is_checkpoint(path) and not folder.is_relative_to(path):
            yield path / "**"


def _is_checkpoint(folder: Path) -> bool:
    if (folder / "tokenizer_config.json").is_file():
        return True
    return any(folder.glob("*config.json")) and any(each.suffix in _WEIGHTS for each in folder.iterdir())


def _assigned_in(file: Path, tree: ast.Module) -> dict[str, ast.expr]:
    names = {ast.unparse(node.targets[0]): node.value for node in ast.walk(tree) if isinstance(node, ast.Assign)}
    return names | {"__file__": ast.Constant(str(file))}


def _path_value(node: ast.expr, names: dict[str, ast.expr]) -> Any:
    """What an expression comes to, given what is assigned to each of the `names`."""

    def value(inner: ast.expr) -> Any:
        return _path_value(inner, names)

    def part(inner: ast.expr) -> Any:
        with suppress(*_NO_PATH):
            return value(inner)
        return _ANY

    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            # Without the name itself, so that `path = path / "x"` ends.
            return _path_value(names[node.id], {name: each for name, each in names.items() if name != node.id})
        case ast.BinOp(op=ast.Div()):
            return Path(part(node.left), part(node.right))
        case ast.BinOp(op=ast.Add()):
            return part(node.left) + part(node.right)
        case ast.JoinedStr():
            return "".join(
                str(part(each.value if isinstance(each, ast.FormattedValue) else each)) for each in node.values
            )
        case ast.BinOp(op=ast.Mod(), left=form) | ast.Call(func=ast.Attribute(value=form, attr="format")):
            return _FIELD.sub(_ANY, value(form))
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


def _texts(node: ast.AST, names: dict[str, ast.expr]) -> Iterator[str]:
    """The longest expressions that may be paths."""
    if isinstance(node, ast.expr):
        with suppress(*_NO_PATH):
            if isinstance(value := _path_value(node, names), str | Path):
                yield str(value)
                if _ANY not in str(value):
                    return
    for child in _children(node):
        yield from _texts(child, names)


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """All but what runs only in a script, and a class's own `name` and `files`."""
    for child in ast.iter_child_nodes(node):
        match node, child:
            case _, ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
                yield from child.orelse
            case ast.ClassDef(), ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                if getattr(target, "id", "") not in ("name", "files"):
                    yield child
            case _:
                yield child


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def _reaching(trees: _Trees, given_to: _GivenTo) -> list[tuple[Path, ast.AST]]:
    """The expressions that may end up in such a call, through variables, attributes and parameters of any scope."""
    nodes = [(file, node) for file, tree in trees.items() for node in _walk(tree)]
    parameters: dict[str, list[str]] = {}
    # The expressions that each name is given anywhere.
    sources: dict[str, list[tuple[Path, ast.AST]]] = defaultdict(list)
    for file, node in nodes:
        for inner in node.body if isinstance(node, ast.Module | ast.ClassDef) else ():
            if isinstance(inner, ast.FunctionDef):
                called = _name(node) if inner.name == "__init__" else inner.name
                parameters[called] = [each.arg for each in inner.args.args if each.arg not in ("self", "cls")]
                for parameter, default in zip(inner.args.args[::-1], inner.args.defaults[::-1], strict=False):
                    sources[parameter.arg].append((file, default))
    for file, node in nodes:
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                sources[_name(target)].append((file, value))
            case ast.keyword(arg=str(name)):
                sources[name].append((file, node.value))
            case ast.Call():
                for name, argument in zip(parameters.get(_name(node.func), ()), node.args, strict=False):
                    sources[name].append((file, argument))
    calls = ((file, node) for file, node in nodes if isinstance(node, ast.Call))
    reached: list[tuple[Path, ast.AST]] = [(file, each) for file, call in calls for each in given_to(call)]
    for _, expression in reached:
        for name in filter(None, map(_name, ast.walk(expression))):
            reached += sources.pop(name, ())
    return reached


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", "") or getattr(node, "attr", "") or getattr(node, "name", ""))


def _written_by(call: ast.Call) -> list[ast.expr]:
    name, given = _name(call.func), _given(call)
    if name in ("write", "writelines", "writerow", "writerows", "dumps"):
        # They take content alone.
        return []
    if name in ("write_text", "write_bytes"):
        return given[:1]
    modes = (each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str))
    return given if _WRITES.search(name) or any(map(_WRITING_MODE.fullmatch, modes)) else []


def _read_by(call: ast.Call) -> list[ast.expr]:
    return _given(call) if _READS.search(_name(call.func)) and not _written_by(call) else []


def _given(call: ast.Call) -> list[ast.expr]:
    """The object that it is called on, if any, and its arguments."""
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return [*owner, *call.args, *(keyword.value for keyword in call.keywords)]
