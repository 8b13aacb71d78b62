"""The local code behind a module or a file, found by reading it. Nothing is imported."""

import ast
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from care_eval.plugins.named_files import added_folders
from care_eval.study import declarations
from care_eval.study.layout import PACKAGE, pipeline_folder

_FILE_NAME_LENGTH = 200

#: A module's name and its file. A file that is named by its path has an empty name.
_Module = tuple[str, Path]
_Locate = Callable[[list[str]], Iterable[_Module]]
#: What each module names.
_Read = dict[_Module, list[_Module]]


class _Mentions(NamedTuple):
    #: How many folders up a name starts, 0 for an absolute one, and its parts. The last may be no module, or * for any.
    imports: list[tuple[int, list[str]]]
    file_names: list[str]


def code_behind(*modules: str, read: _Read | None = None) -> list[Path]:
    """The files of these modules of the package, of all that they import from it, and of the data that these name.

    Whatever looks declarations up depends on them all. Any other module whose name is computed at run time is not
    found: give it as another argument. Calls that share a dictionary `read` look at each file once.
    """
    read = {} if read is None else read

    def locate(parts: list[str]) -> Iterable[_Module]:
        return _along(PACKAGE.parent, parts) if parts[0] == PACKAGE.name and parts[-1] != "*" else ()

    start = [found for module in modules for found in locate(module.split("."))]
    if unknown := set(modules) - {name for name, _ in start}:
        raise ModuleNotFoundError(f"{min(unknown)} is no module of {PACKAGE.name}.")
    behind = _closure(start, locate, "", read)
    if declarations.__name__ in behind.values():
        if (declaring := (declarations.__name__, PACKAGE)) not in read:
            names = declarations.declaring_modules("metric", "product", "strategy", "task")
            read[declaring] = [found for module in names for found in locate(module.split("."))]
        behind = _closure(start + read[declaring], locate, "", read)
    return sorted(behind)


def local_modules(file: Path, listed: Iterable[Path] = (), installed: Collection[str] = ()) -> dict[Path, str]:
    """The names of the modules that a plug-in and its `listed` files import, by file, in an order that any copy has.

    Local is what lies beside it, and all else but the standard library, care-eval and site-packages, where only the
    `installed` names count.
    """
    folders = [] if installed else [file.parent]

    def locate(parts: list[str]) -> Iterable[_Module]:
        if parts[0] == PACKAGE.name:
            return ()
        beside = [found for folder in folders for found in _along(folder, parts)]
        if beside or parts[0] in sys.stdlib_module_names:
            return beside
        return [found for found in _on_path(parts) if parts[0] in installed or _is_local(found[1])]

    start = [("", path) for path in (file, *listed) if path.suffix == ".py"]
    if installed:
        # It is imported by its name, which runs the packages round it.
        root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file())
        parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
        start = [*_along(root, parts), *start]
    while True:
        # Data is left to `named_files`, since a name may be that of a log which the plug-in writes.
        found = _closure(start, locate, ".py", {})
        added = [folder for path in found for folder in added_folders(path, file.parent) if folder not in folders]
        if not added:
            return {path: name for path, name in found.items() if path != file}
        folders += added


def search_folders(file: Path, modules: Iterable[Path]) -> list[Path]:
    """The plug-in's own folder, and those that its code adds to `sys.path`."""
    added = (folder for path in (file, *modules) for folder in added_folders(path, file.parent))
    return list(dict.fromkeys([file.parent, *added]))


def modules_beside(file: Path, modules: dict[Path, str]) -> dict[str, Path]:
    """The top-level names of those of a plug-in's local modules that lie in its search folders, and the folder."""
    folders, found = search_folders(file, modules), dict[str, Path]()
    for path, name in modules.items():
        place = path.parent if path.name == "__init__.py" else path
        if name and (root := place.parents[name.count(".")]) in folders:
            found.setdefault(name.partition(".")[0], root)
    return found


def has_rival(file: Path, modules: dict[Path, str]) -> bool:
    """Whether Python by itself would import something else in the place of a module beside the plug-in."""
    return any(
        place.parent != folder and place.parent != pipeline_folder() / "scripts"
        for name, folder in modules_beside(file, modules).items()
        for place in _places_of(name)
    )


def is_library(name: str) -> bool:
    """Whether a top-level module of this name is in the standard library, in site-packages, or care-eval."""
    return name in sys.stdlib_module_names or not all(map(_is_local, _places_of(name)))


def _places_of(name: str) -> list[Path]:
    """The file or the folders of a top-level module."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            return [Path(place).resolve() for place in spec.submodule_search_locations or [str(spec.origin)]]
    return []


def _is_local(file: Path) -> bool:
    """Whether a module outside the standard library is one that its user can be expected to edit."""
    return not {"site-packages", "dist-packages"} & set(file.parts) and not file.is_relative_to(PACKAGE)


def _closure(start: list[_Module], locate: _Locate, suffix: str, read: _Read) -> dict[Path, str]:
    """All that `start` leads to, by imports and by the names of files that end in `suffix`."""
    found: dict[Path, str] = {}
    pending = list(start)
    for name, file in pending:
        known = file in found
        found[file] = found.get(file) or name
        if not known and file.suffix == ".py":
            if (name, file) not in read:
                read[name, file] = list(dict.fromkeys(_named_in(name, file, locate, suffix)))
            pending += read[name, file]
    return found


def _named_in(name: str, file: Path, locate: _Locate, suffix: str) -> Iterator[_Module]:
    with suppress(OSError):
        imports, file_names = _mentions(file.read_bytes())
        for level, parts in imports:
            yield from _relative(name, file, level, parts) if level else locate(parts)
        named = (file.parent / text for text in file_names if text.endswith(suffix))
        # The package's code also names files of the system, which are none of its data.
        yield from [("", path.resolve()) for path in named if path.is_file() and (suffix or PACKAGE in path.parents)]


def _along(folder: Path, parts: list[str], package: Iterable[str] = ()) -> Iterator[_Module]:
    """The packages on the way to a module, and the module."""
    names = list(package)
    for part in parts:
        if part == "*":
            for inside in sorted(path.stem for path in folder.glob("[!.]*")):
                yield from _along(folder, [inside], names)
            return
        folder, names = folder / part, [*names, part]
        if (folder / "__init__.py").is_file():
            yield ".".join(names), folder / "__init__.py"
        elif (module := folder.with_name(f"{part}.py")).is_file():
            yield ".".join(names), module
            return
        elif not folder.is_dir():
            return


def _relative(name: str, file: Path, level: int, parts: list[str]) -> Iterator[_Module]:
    """What the module `name` finds by an import that begins with `level` dots."""
    if level <= len(file.parents):
        own = f"{name}.__init__" if file.name == "__init__.py" else name
        folder, package = file.parents[level - 1], own.split(".")[:-level]
        inside = [*_along(folder.parent, [folder.name], package[:-1]), *_along(folder, parts, package)]
        yield from ((found if name else "", path) for found, path in inside if path.is_relative_to(folder))


def _on_path(parts: list[str]) -> Iterator[_Module]:
    """A module as Python finds it through PYTHONPATH or an installation, which may be an editable one."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(parts[0]):
            if str(spec.origin).endswith(".py"):
                yield parts[0], Path(str(spec.origin))
            for folder in spec.submodule_search_locations or ():
                yield from _along(Path(folder), parts[1:], parts[:1])


@lru_cache(maxsize=1024)
def _mentions(source: bytes) -> _Mentions:
    found = _Mentions([], [])
    try:
        nodes: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError):
        # Whoever imports it reports that.
        return found
    while nodes:
        match node := nodes.pop():
            case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                nodes += node.orelse
                continue
            case ast.With(items=[ast.withitem(context_expr=ast.Call(func=ast.Name(id="deferred_imports")))]):
                continue
            case ast.Import():
                found.imports.extend((0, alias.name.split(".")) for alias in node.names)
            case ast.ImportFrom():
                package = node.module.split(".") if node.module else []
                found.imports.extend((node.level, [*package, alias.name]) for alias in node.names)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[name, *_],
            ):
                text = _known_of(name)
                level = len(text) - len(text.lstrip("."))
                found.imports.append((level, [part or "*" for part in text[level:].split(".")]))
            case ast.Constant(value=str(text)) if "." in text and text.isprintable() and len(text) < _FILE_NAME_LENGTH:
                found.file_names.append(text)
        nodes += ast.iter_child_nodes(node)
    # They are sorted so that the order, which a fingerprint follows, is not that of one Python's syntax tree.
    return _Mentions(sorted(found.imports), sorted(found.file_names))


def _known_of(name: ast.expr) -> str:
    """A module's name or, of one that is computed, the package and its dot."""
    match name:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=[start, *_]) | ast.BinOp(left=start):
            return "".join(_known_of(start).rpartition(".")[:2])
    return ""
