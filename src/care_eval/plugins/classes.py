"""Finding the classes in a plug-in file without running it, so that planning needs no torch."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from care_eval import extensions
from care_eval.errors import UserError
from care_eval.plugins.stand_ins import StandIns

ENTRY_POINTS = "care_eval.strategies"


@dataclass(frozen=True)
class PluginClass:
    name: str
    class_name: str
    files: tuple[str, ...]
    #: The class's other public attributes that are written out as plain values, inherited ones included.
    attributes: dict[str, Any]
    #: Those that only a second parent gives it.
    mixed_in: tuple[str, ...] = ()


def plugin_classes(
    path: Path, base: str, installed: Collection[str] = (), plain: Collection[str] = ()
) -> list[PluginClass]:
    """The file's subclasses of `base`, direct or through local classes.

    `installed` names its own packages, and `plain` further attributes that must be written out.
    """
    classes = StandIns(path, getattr(extensions, base), installed)
    own = (kind for kind in classes.defined_in(path) if issubclass(kind, classes.root))
    return [_described(path, kind, classes, plain) for kind in own]


def _described(path: Path, kind: type, classes: StandIns, plain: Collection[str]) -> PluginClass:
    bodies = [classes.bodies[each] for each in kind.__mro__ if each in classes.bodies]
    owners = {key: body for body in reversed(bodies) for key in body.values}
    attributes = {key: getattr(kind, key) for key in owners if key not in ("name", "files")}
    for key, body in (("name", bodies[0]), *((key, owners.get(key, bodies[0])) for key in ("files", *plain))):
        if line_number := body.computed.get(key):
            raise UserError(
                f"{body.file}, line {line_number}: write {kind.__name__}.{key} out, since it is read unrun."
            )
    name, files = bodies[0].values.get("name", kind.__name__), getattr(kind, "files", ())
    if not isinstance(name, str) or not isinstance(files, list | tuple) or not all(isinstance(f, str) for f in files):
        raise UserError(
            f"In {path}, {kind.__name__}.name must be a string and {kind.__name__}.files a list of strings."
        )
    # An inherited list may mean the folder of the file that has it, or the working directory, which is the plug-in's.
    folders = path.parent, owners["files"].file.parent if "files" in owners else path.parent
    places = [
        place
        for file in files
        for place in [folder / file for folder in folders if (folder / file).exists()] or [path.parent / file]
    ]
    # A tokenizer that is no plain string, or no folder here, is made by `load` or comes from the hub.
    if isinstance(tokenizer := attributes.get("tokenizer"), str) and (path.parent / tokenizer).is_dir():
        places.append(path.parent / tokenizer)
    covered = dict.fromkeys(str(place / "**" if place.is_dir() else place) for place in map(Path.resolve, places))
    line, direct = kind, set(vars(classes.root))
    while line is not classes.root:
        direct |= vars(line).keys()
        line = next(parent for parent in line.__bases__ if issubclass(parent, classes.root))
    return PluginClass(name, kind.__name__, tuple(covered), attributes, tuple(k for k in attributes if k not in direct))


def installed_modules() -> dict[str, str]:
    """The files of the modules that installed packages offer as plug-ins, by module. Imports none of them."""
    files = {}
    for entry in entry_points(group=ENTRY_POINTS):
        package, *inner = entry.module.split(".")
        spec = find_spec(package)
        for name in inner:
            spec = spec and PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
        if spec is None or spec.origin is None:
            raise UserError(f"The entry point {entry.name} names {entry.module}, which is not installed. Reinstall it.")
        files[entry.module] = spec.origin
    return files


def distribution_names(module: str) -> set[str]:
    """The top-level modules of the distribution that offers `module` as a plug-in."""
    offering = (entry.dist for entry in entry_points(group=ENTRY_POINTS) if entry.module == module and entry.dist)
    files = (file for distribution in offering for file in distribution.files or () if file.suffix == ".py")
    return {module.partition(".")[0], *(file.parts[0].removesuffix(".py") for file in files)}
