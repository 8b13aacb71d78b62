"""Finding the classes in a plug-in file without running it, so that planning needs no torch."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from care_eval.errors import UserError

ENTRY_POINTS = "care_eval.strategies"


@dataclass(frozen=True)
class PluginClass:
    name: str
    class_name: str
    files: tuple[str, ...]
    #: The class's other public attributes that are written out as plain values, inherited ones included.
    attributes: dict[str, Any]


def plugin_classes(path: Path, base: str) -> list[PluginClass]:
    """The file's subclasses of `base`, direct or through another class of the file."""
    try:
        module = ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read the plug-in {path}: {error.strerror}. Check the path.") from None
    except (SyntaxError, ValueError) as error:
        raise UserError(f"The plug-in {path} is not valid Python: {error}. Mend it.") from None

    aliases = [alias for node in module.body if isinstance(node, ast.ImportFrom) for alias in node.names]
    inherited: dict[str, dict[str, Any]] = {alias.asname or base: {} for alias in aliases if alias.name == base}
    inherited[base] = {}
    found = []
    for node in (node for node in module.body if isinstance(node, ast.ClassDef)):
        parents = [name for parent in node.bases if (name := ast.unparse(parent).split(".")[-1]) in inherited]
        if not parents:
            continue
        attributes = inherited[node.name] = inherited[parents[0]] | {"name": node.name} | dict(_literals(path, node))
        name, files = attributes["name"], attributes.get("files", ())
        if (
            not isinstance(name, str)
            or not isinstance(files, list | tuple)
            or not all(isinstance(f, str) for f in files)
        ):
            raise UserError(f"In {path}, {node.name}.name must be a string and {node.name}.files a list of strings.")
        # A tokenizer that is no plain string, or no folder here, is made by `load` or comes from the hub.
        if isinstance(tokenizer := attributes.get("tokenizer"), str) and (path.parent / tokenizer).is_dir():
            files = [*files, tokenizer]
        places = ((path.parent / file).resolve() for file in files)
        covered = dict.fromkeys(str(place / "**" if place.is_dir() else place) for place in places)
        others = {key: value for key, value in attributes.items() if key not in ("name", "files")}
        found.append(PluginClass(name, node.name, tuple(covered), others))
    return found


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


def _literals(path: Path, node: ast.ClassDef) -> Iterator[tuple[str, Any]]:
    for statement in node.body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            continue
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for name in (name for name in map(ast.unparse, targets) if name.isidentifier() and name[0] != "_"):
            with suppress(ValueError, TypeError):
                yield name, ast.literal_eval(statement.value)
                continue
            if name in ("name", "files"):
                raise UserError(
                    f"{path}, line {statement.lineno}: write {node.name}.{name} out, since it is read unrun."
                )
            # It hides an inherited value, and is no setting.
            yield name, None
