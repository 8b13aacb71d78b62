"""Which version of a plug-in a study means, and so under which fingerprint its results are stored.

A fingerprint is of the plug-in's code, with the local modules that it imports and the files that it names. Release
0.1.0 took it of the plug-in's bytes alone. A model or a strategy keeps that one where the cells under it are known to
be of today's code.
"""

import ast
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.plugins.classes import PluginClass, distribution_names
from care_eval.plugins.imports import has_rival, local_modules
from care_eval.plugins.named_files import is_covered, named_files
from care_eval.plugins.noted_reads import as_read, fingerprint_as_read, unlisted_files
from care_eval.store.format1 import read_shard, stored_prompts
from care_eval.study.fingerprints import code_fingerprint, combined, fingerprint, fingerprint_of, part_of
from care_eval.study.keys import slug
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec, PluginCode, PromptSet
from care_eval.study.strategies import StrategyPlugin
from care_eval.study.tasks import OWN

PluginSpec = ModelSpec | StrategyPlugin
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)


def scoring_code(file: Path, found: PluginClass, name: str, store: StorePaths | None, without: str = "") -> PluginCode:
    """The version of a task or a metric: of its own class alone, and not of the method `without`."""
    listed = list(map(Path, found.files))
    modules = local_modules(file, listed)
    imported = {
        (getattr(node, "module", None) or alias.name).partition(".")[0]
        for node in ast.walk(part_of(file.read_bytes(), found.class_name, without))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    # Local modules count only where this very code imports one.
    if imported.isdisjoint({"importlib", *(each.partition(".")[0] for each in modules.values())}):
        modules = {}
    if name.startswith(OWN):
        # A task's items have a fingerprint of their own.
        listed.append((file.parent / str(found.attributes.get("data"))).resolve())
    named = unlisted_files(store, name, file, named_files(file, modules, found.class_name, without), listed)
    files = (*found.files, *map(str, (*modules, *named.certain)))
    version = fingerprint_of(file, found.class_name, files, without)
    code = PluginCode(name=name, class_name=found.class_name, source=str(file), files=files, fingerprint=version)
    return as_read(code, store, in_doubt=bool(named.possible) or has_rival(file, modules))


class PluginVersions:
    """The versions of a study's models and strategies."""

    def __init__(self, fingerprints: dict[str, str], store: StorePaths | None) -> None:
        """`fingerprints` gets each class as planned, under FILE::CLASS, so that its results outlive the file."""
        self._fingerprints, self._given, self._store = fingerprints, dict(fingerprints), store
        self._planned = [_parsed(key, text) for key, text in fingerprints.items() if text.startswith("{")]
        self._of_bytes: dict[tuple[str, str], str] = {}
        self._decided: dict[Path, str] = {}

    def of_file(self, file: str, read: Callable[[], list[PluginSpec]]) -> list[PluginSpec]:
        """`read` gives the file's classes without fingerprints. It is not called for a file that was planned."""
        if planned := [plugin for plugin in self._planned if plugin.source == file]:
            return planned
        if self._planned or file not in self._given:
            return self._keep(map(self._todays, read()))
        # Release 0.1.0 wrote this config, which has only the digests of the files' bytes. The file may be gone.
        found: dict[str, PluginSpec] = {}
        with suppress(UserError):
            found = {plugin.name: plugin.model_copy(update={"fingerprint": self._bytes(plugin)}) for plugin in read()}
        found |= {plugin.name: plugin for plugin in self._from_store if plugin.source == file}
        return self._keep(found.values())

    def installed(self) -> list[PluginSpec]:
        """The installed strategies that the study was planned with, which may be uninstalled by now."""
        known = self._planned or self._from_store
        return self._keep(plugin for plugin in known if isinstance(plugin, StrategyPlugin) and plugin.module)

    def as_recorded(self, own: PluginSpec, recorded: PluginSpec) -> dict[str, str | None] | None:
        """The fields that give a plug-in the keys of another's record of it; None if it is not the same."""
        # An earlier release's record lacks the files that the code only names, which come last.
        unnamed = code_fingerprint(Path(str(own.source)), own.files[: len(recorded.files)])
        ours = {own.fingerprint, unnamed, self._of_bytes.get((str(own.source), own.name))}
        if ours.isdisjoint({recorded.fingerprint, recorded.code or recorded.fingerprint}):
            return None
        return {"fingerprint": recorded.fingerprint, "code": own.fingerprint}

    def remember(self) -> None:
        """Keeps in the store what planning decided, which could not be found again once a comment has changed."""
        for path, chosen in self._decided.items():
            if path.parents[1].is_dir():
                path.parent.mkdir(exist_ok=True)
                path.write_text(chosen)

    def _keep(self, plugins: Iterable[PluginSpec]) -> list[PluginSpec]:
        kept = list(plugins)
        self._fingerprints.update({f"{plugin.source}::{plugin.class_name}": plugin.to_json() for plugin in kept})
        return kept

    def _todays(self, plugin: PluginSpec) -> PluginSpec:
        file, listed = Path(str(plugin.source)), list(map(Path, plugin.files))
        installed = distribution_names(plugin.module if isinstance(plugin, StrategyPlugin) else None)
        modules = local_modules(file, listed, installed)
        named = unlisted_files(self._store, plugin.name, file, named_files(file, modules, plugin.class_name), listed)
        unlisted = [module for module in modules if not is_covered(module.resolve(), listed)] + named.certain
        files = (*plugin.files, *map(str, unlisted))
        code = code_fingerprint(file, files)
        of_bytes = self._of_bytes[str(file), plugin.name] = self._bytes(plugin)
        chosen = self._stored_under(plugin, code, of_bytes, unlisted)
        in_doubt = bool(named.possible) or (not installed and has_rival(file, modules))
        chosen = fingerprint_as_read(self._store, plugin.name, chosen, file, in_doubt)
        # A job checks the files against `code`, unless it can check them against the fingerprint itself.
        is_checkable = chosen == code or (chosen == of_bytes and not unlisted)
        return plugin.model_copy(update={"fingerprint": chosen, "files": files, "code": None if is_checkable else code})

    def _bytes(self, plugin: PluginSpec) -> str:
        files = (str(plugin.source), *plugin.files)
        own, *others = (self._given.get(file) or fingerprint(Path(file)) for file in files)
        return combined(own, others)

    def _stored_under(self, plugin: PluginSpec, code: str, of_bytes: str, unlisted: list[Path]) -> str:
        """Either the fingerprint of its code or that of its bytes."""
        if self._store is None:
            return code
        kind = "model" if isinstance(plugin, ModelSpec) else "strategy"
        memo = self._store.root / "plugins" / f"{kind}-{slug(plugin.name)}-{code}.txt"
        with suppress(OSError):
            if re.fullmatch(r"[0-9a-f]{16}", remembered := memo.read_text(errors="replace")):
                return remembered
        chosen = of_bytes if _has_sound_cells(self._store, plugin, of_bytes, unlisted) else code
        return self._decided.setdefault(memo, chosen)

    @cached_property
    def _from_store(self) -> list[PluginSpec]:
        """For a config with digests of bytes alone: the stored plug-ins that they lead to, in the config's places."""
        files = [file for file in self._given if file.endswith(".py")]
        if not files or self._store is None:
            return []
        stored, found = {plugin.to_json(): plugin for plugin in _plugins_of_jobs(self._store)}, {}
        for plugin in (_moved(plugin, file) for plugin in stored.values() for file in files):
            if self._given.keys() >= set(plugin.files) and self._bytes(plugin) == plugin.fingerprint:
                found[plugin.source, plugin.name] = plugin
        return list(found.values())


def _parsed(key: str, text: str) -> PluginSpec:
    try:
        return (StrategyPlugin if "remasks" in json.loads(text) else ModelSpec).model_validate_json(text)
    except ValueError:
        raise UserError(f"The entry {key} under fingerprints is damaged. Remove it.") from None


class StoredCell(NamedTuple):
    path: Path
    prompts: PromptSet
    plugin: PluginSpec


def stored_plugins(store: StorePaths, like: PluginSpec) -> Iterator[StoredCell]:
    """The plug-ins of the cells in the folders where those of `like` would be, whether their jobs finished or not."""
    pattern = f"{slug(like.name)}/*/*" if isinstance(like, ModelSpec) else f"*/*/*{slug(like.name)[:50]}*"
    for path in sorted((store.root / "samples").glob(f"{pattern}/*.parquet")):
        # Imported only once there is a cell to ask, since it slows planning down.
        import pyarrow.parquet

        # A damaged cell is reported by whoever needs it.
        with suppress(*_UNREADABLE, pyarrow.ArrowException):
            settings = json.loads(pyarrow.parquet.read_metadata(path).metadata[b"care_eval"])["settings"]
            prompts = stored_prompts(settings)
            if prompts.model.family == "plugin":
                yield StoredCell(path, prompts, prompts.model)
            if "plugin" in settings:
                yield StoredCell(path, prompts, StrategyPlugin.model_validate(settings["plugin"]))


def _has_sound_cells(store: StorePaths, plugin: PluginSpec, of_bytes: str, unlisted: list[Path]) -> bool:
    """Whether cells are stored under the plug-in's bytes, and were made with today's `unlisted` files."""
    cells = [cell for cell in stored_plugins(store, plugin) if cell.plugin.fingerprint == of_bytes]
    if not cells or not unlisted:
        return bool(cells)
    # Nothing was recorded of these files, so only their place and their times can vouch for them.
    files = (file for path in unlisted for file in (path.parent.rglob("*") if path.name == "**" else [path]))
    changed = max(max(stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files))
    if all(cell.plugin.source == plugin.source and changed < _begun_after(store, cell) for cell in cells):
        return True
    names = ", ".join(path.name for path in unlisted[:3])
    doubt = f"{len(cells)} stored cells of {plugin.name} may be from another version of {names}"
    print(f"Note: {doubt}. They are kept, but not used.", file=sys.stderr)
    return False


def _begun_after(store: StorePaths, cell: StoredCell) -> int:
    """A time in nanoseconds at which no job can have begun the cell: that of its prompts. 0 if it is unknown."""
    with suppress(*_UNREADABLE):
        # The time is the manifest's, since a copy of the store may have later ones.
        prompts = json.loads(store.manifest("prompts", cell.prompts.stem).read_bytes())["files"][0]
        return min(int(prompts["mtime_ns"]), cell.path.stat().st_mtime_ns)
    return 0


def _plugins_of_jobs(store: StorePaths) -> Iterator[PluginSpec]:
    """As finished jobs were given them. A cell's own record has lost the order of the settings, which spells names."""
    for manifest in sorted((store.root / "manifests" / "generate").rglob("*.json")):
        with suppress(*_UNREADABLE):
            shard = read_shard(json.loads(manifest.read_bytes())["shard"])
            yield from shard.plugins
            if shard.prompts.model.family == "plugin":
                yield shard.prompts.model


def _moved(plugin: PluginSpec, file: str) -> PluginSpec:
    """As it would be recorded if it lay at `file`, with the files of its folder."""
    old, new = Path(str(plugin.source)).parent, Path(file).parent
    files = (str(new / path.relative_to(old) if path.is_relative_to(old) else path) for path in map(Path, plugin.files))
    return plugin.model_copy(update={"source": file, "files": tuple(files)})
