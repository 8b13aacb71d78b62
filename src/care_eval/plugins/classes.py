"""Finding the classes in a plug-in file without running it, so that planning needs no torch.

Each class gets a *stand-in*, which has only the plain values of its body. So Python itself works out what it inherits.
"""

import ast
import math
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from care_eval import extensions
from care_eval.errors import UserError
from care_eval.plugins.imports import local_modules

_ENTRY_POINTS = "care_eval.strategies"
#: A class whose body sets this is not offered.
ONLY_A_PARENT = "_only_a_parent"


class PluginClass(NamedTuple):
    name: str
    class_name: str
    #: The absolute paths that it lists. A folder's ends in `**`.
    files: tuple[str, ...]
    #: The class's other public attributes that are written out as plain values, inherited ones included.
    attributes: dict[str, Any]
    #: The attributes that only a second parent gives it.
    mixed_in: tuple[str, ...]


class _Body(NamedTuple):
    file: Path
    values: dict[str, Any]
    #: The line of each value that is not written out.
    computed: dict[str, int]


def plugin_classes(
    path: Path, base: str, installed: Collection[str] = (), plain: Collection[str] = ()
) -> list[PluginClass]:
    """The file's subclasses of `base`, direct or through local classes.

    `installed` names its own packages, and `plain` further attributes that must be written out.
    """
    stand_ins = _StandIns(path, getattr(extensions, base), installed)
    return [_described(path, kind, stand_ins, plain) for kind in stand_ins.subclasses()]


def _described(path: Path, kind: type, stand_ins: "_StandIns", plain: Collection[str]) -> PluginClass:
    bodies = [stand_ins.bodies[each] for each in kind.__mro__ if each in stand_ins.bodies]
    own = bodies[0]
    # A name is not inherited.
    owners = {key: body for body in reversed(bodies) for key in body.values} | {"name": own}
    for key in ("name", "files", *plain):
        body = owners.get(key, own)
        if line := body.computed.get(key):
            raise UserError(f"{body.file}, line {line}: write {kind.__name__}.{key} out, since it is read unrun.")
    name, files = own.values.get("name", kind.__name__), getattr(kind, "files", ())
    if not isinstance(name, str) or not isinstance(files, list | tuple) or not all(isinstance(f, str) for f in files):
        raise UserError(
            f"In {path}, {kind.__name__}.name must be a string and {kind.__name__}.files a list of strings."
        )
    attributes = {key: getattr(kind, key) for key in owners if key not in ("name", "files")}
    places: list[Path] = []
    for file in files:
        # An inherited list may mean the working directory, which is the plug-in's, or the folder of its own file.
        meanings = path.parent / file, owners.get("files", own).file.parent / file
        places += [place for place in meanings if place.exists()] or meanings[:1]
    # A tokenizer that is no plain string, or no folder here, is made by `load` or comes from the hub.
    if isinstance(tokenizer := attributes.get("tokenizer"), str) and (path.parent / tokenizer).is_dir():
        places.append(path.parent / tokenizer)
    listed = dict.fromkeys(str(place / "**" if place.is_dir() else place) for place in map(Path.resolve, places))
    direct = _direct_attributes(kind, stand_ins.root)
    return PluginClass(name, kind.__name__, tuple(listed), attributes, tuple(k for k in attributes if k not in direct))


def _direct_attributes(kind: type, root: type) -> set[str]:
    """Those of the class, and of its first line of ancestors that leads to `root`."""
    if kind is root:
        return set(vars(root))
    parent = next(each for each in kind.__bases__ if issubclass(each, root))
    return set(vars(kind)) | _direct_attributes(parent, root)


class _StandIns:
    """The stand-ins for a plug-in and its local modules. A parent from anywhere else is left out."""

    def __init__(self, plugin: Path, root: type, installed: Collection[str]) -> None:
        self.root, self._plugin, self._installed = root, plugin, installed
        self.bodies: dict[type, _Body] = {}
        self._bindings = cache(_bindings)
        self._made: dict[tuple[Path, int], type | None] = {}

    def subclasses(self) -> Iterator[type]:
        for node in self._bindings(self._plugin):
            kind = self._class(self._plugin, node) if isinstance(node, ast.ClassDef) else None
            is_offered = all(getattr(each, "id", "") != ONLY_A_PARENT for each in ast.walk(node))
            if kind and is_offered and issubclass(kind, self.root):
                yield kind

    def _class(self, file: Path, node: ast.ClassDef) -> type | None:
        if (place := (file, node.lineno)) not in self._made:
            # This ends a circle of imports.
            self._made[place] = None
            parents = (self._named(file, ast.unparse(parent).split("."), node.lineno) for parent in node.bases)
            body = _body(file, node)
            try:
                made = self._made[place] = type(node.name, tuple(each for each in parents if each), body.values)
            except TypeError as error:
                raise UserError(f"{file}, line {node.lineno}: {' '.join(str(error).split())}. Mend it.") from None
            self.bodies[made] = body
        return self._made[place]

    def _named(self, file: Path, parts: list[str], before: float = math.inf, via: tuple[Any, ...] = ()) -> type | None:
        """What a dotted name means at a line of a file. `via` has the imports that led here."""
        if self._is_root(parts):
            return self.root
        for node in reversed([node for node in self._bindings(file) if node.lineno < before]):
            if isinstance(node, ast.ClassDef):
                if parts == [node.name]:
                    return self._class(file, node)
            elif (step := (file, node.lineno)) not in via:
                for name in _imported_as(node, parts):
                    if found := self._imported(file, getattr(node, "level", 0), name, (*via, step)):
                        return found
        return None

    def _is_root(self, parts: list[str]) -> bool:
        """torch and many users have a class called Sampler too."""
        return parts[-1] == self.root.__name__ and (self.root is not extensions.Sampler or parts[0] == "care_eval")

    def _imported(self, file: Path, level: int, parts: list[str], via: tuple[Any, ...]) -> type | None:
        """The longest start of the name that is a module has the rest. `level` counts a relative import's dots."""
        if self._is_root(parts):
            return self.root
        for cut in reversed(range(len(parts))):
            near = file.parent.joinpath(*[".."] * (level - 1), *parts[:cut]).resolve()
            files = [near / "__init__.py", Path(f"{near}.py")] if level else [self._modules.get(".".join(parts[:cut]))]
            if module := next((each for each in files if each and each.is_file()), None):
                return self._named(module.resolve(), parts[cut:], via=via)
        return None

    @cached_property
    def _modules(self) -> dict[str, Path]:
        return {name: path for path, name in local_modules(self._plugin, installed=self._installed).items() if name}


def _bindings(file: Path) -> list[ast.ClassDef | ast.Import | ast.ImportFrom]:
    """The file's classes and imports in their order, the imports under a `try` or an `if` too."""
    try:
        body = ast.parse(file.read_bytes(), str(file)).body
    except OSError as error:
        raise UserError(f"Cannot read the plug-in {file}: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise UserError(f"The plug-in {file} is not valid Python: {error}. Mend it.") from None
    guarded = (inner for node in body if isinstance(node, ast.Try | ast.If) for inner in ast.walk(node))
    found = [node for node in body if isinstance(node, ast.ClassDef | ast.Import | ast.ImportFrom)]
    found += [node for node in guarded if isinstance(node, ast.Import | ast.ImportFrom)]
    return sorted(found, key=lambda node: node.lineno)


def _imported_as(node: ast.Import | ast.ImportFrom, parts: list[str]) -> Iterator[list[str]]:
    """The dotted name in full, if this import can have bound its first part."""
    package = node.module.split(".") if isinstance(node, ast.ImportFrom) and node.module else []
    for alias in node.names:
        if alias.asname == parts[0]:
            yield [*package, *alias.name.split("."), *parts[1:]]
        elif not alias.asname and alias.name.partition(".")[0] in ("*", parts[0]):
            yield [*package, *parts]


def _body(file: Path, node: ast.ClassDef) -> _Body:
    body = _Body(file, {}, {})
    for statement in node.body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            continue
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for name in (name for name in map(ast.unparse, targets) if name.isidentifier() and name[0] != "_"):
            try:
                body.values[name] = ast.literal_eval(statement.value)
            except (ValueError, TypeError):
                # It hides an inherited value, and is no setting.
                body.values[name], body.computed[name] = None, statement.lineno
    return body


def installed_modules() -> dict[str, str]:
    """The files of the modules that installed packages offer as plug-ins, by module. It imports none of them."""
    files = {}
    for entry in entry_points(group=_ENTRY_POINTS):
        package, *inner = entry.module.split(".")
        spec = find_spec(package)
        for name in inner:
            spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
        if spec is None or spec.origin is None:
            raise UserError(f"The entry point {entry.name} names {entry.module}, which is not installed. Reinstall it.")
        files[entry.module] = spec.origin
    return files


def distribution_names(module: str | None) -> set[str]:
    """The top-level modules of the distribution that offers `module`. A plug-in that is not installed has none."""
    if module is None:
        return set()
    offering = (entry.dist for entry in entry_points(group=_ENTRY_POINTS) if entry.module == module and entry.dist)
    files = (file for distribution in offering for file in distribution.files or () if file.suffix == ".py")
    return {module.partition(".")[0], *(file.parts[0].removesuffix(".py") for file in files)}
