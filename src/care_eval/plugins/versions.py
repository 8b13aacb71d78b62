"""Which version of a plug-in a study means, and so under which fingerprint its cells are stored.

A fingerprint is of the plug-in's code, with the local modules that it imports and the files that it names. Stores
also hold cells under a fingerprint of its bytes alone. A plug-in keeps that one where those cells are known to be of
today's code.
"""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.plugins.imports import has_rival, local_modules
from care_eval.plugins.named_files import is_covered, named_files
from care_eval.plugins.noted_reads import fingerprint_as_read, unlisted_files
from care_eval.store.format1 import read_shard, stored_prompts
from care_eval.study.fingerprints import code_fingerprint, combined, fingerprint
from care_eval.study.keys import slug
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec, PromptSet
from care_eval.study.strategies import StrategyPlugin

PluginSpec = ModelSpec | StrategyPlugin


class PluginVersions:
    def __init__(self, fingerprints: dict[str, str], store: StorePaths | None) -> None:
        """`fingerprints` gets each class as planned, under FILE::CLASS, so that its results outlive the file."""
        self._fingerprints, self._given, self._store = fingerprints, dict(fingerprints), store
        self._planned = [_parsed(key, text) for key, text in fingerprints.items() if text.startswith("{")]
        self._of_bytes: dict[tuple[str, str], str] = {}
        self._decided: dict[Path, str] = {}

    def of_file(self, file: str, read: Callable[[], list[PluginSpec]], own: Collection[str] = ()) -> list[PluginSpec]:
        """`read` gives the file's classes without fingerprints. `own` names an installed plug-in's packages."""
        if planned := [plugin for plugin in self._planned if plugin.source == file]:
            return planned
        if self._planned or file not in self._given:
            return self._kept(self._todays(plugin, own) for plugin in read())
        found: dict[str, PluginSpec] = {}
        with suppress(UserError):
            found = {plugin.name: plugin.model_copy(update={"fingerprint": self._bytes(plugin)}) for plugin in read()}
        return self._kept((found | {p.name: p for p in self._from_store if p.source == file}).values())

    def installed(self) -> list[StrategyPlugin]:
        """Those that the study was planned with, which may be uninstalled by now."""
        known = self._planned or self._from_store
        return [p for p in known if isinstance(p, StrategyPlugin) and p.module and self._kept([p])]

    def as_recorded(self, own: PluginSpec, recorded: PluginSpec) -> dict[str, str | None] | None:
        """The fields that give a plug-in the keys of another's record of it; None if it is not the same."""
        # An earlier release's record lacks the files that the code only names, which come last.
        unnamed = code_fingerprint(Path(str(own.source)), own.files[: len(recorded.files)])
        if {own.fingerprint, unnamed, self._of_bytes.get((str(own.source), own.name))} & {
            recorded.fingerprint,
            recorded.code or recorded.fingerprint,
        }:
            return {"fingerprint": recorded.fingerprint, "code": own.fingerprint}
        return None

    def remember(self) -> None:
        """Keeps in the store what planning decided, which could not be found again once a comment has changed."""
        for path, chosen in self._decided.items():
            if path.parents[1].is_dir():
                path.parent.mkdir(exist_ok=True)
                path.write_text(chosen)

    def _kept(self, plugins: Iterable[PluginSpec]) -> list[PluginSpec]:
        kept = list(plugins)
        self._fingerprints.update({f"{plugin.source}::{plugin.class_name}": plugin.to_json() for plugin in kept})
        return kept

    def _todays(self, plugin: PluginSpec, own: Collection[str]) -> PluginSpec:
        file, listed = Path(str(plugin.source)), list(map(Path, plugin.files))
        local = local_modules(file, listed, own)
        modules = [module for module in local if not is_covered(module.resolve(), listed)]
        named = unlisted_files(self._store, plugin.name, file, named_files(file, local, plugin.class_name), listed)
        unlisted = [*modules, *named.certain]
        files = (*plugin.files, *map(str, unlisted))
        code = code_fingerprint(file, files)
        of_bytes = self._of_bytes[str(file), plugin.name] = self._bytes(plugin)
        chosen = self._stored_under(plugin, code, of_bytes, unlisted)
        in_doubt = bool(named.possible) or (not own and has_rival(file, local))
        chosen = fingerprint_as_read(self._store, plugin.name, chosen, file, in_doubt)
        if chosen == of_bytes and not unlisted:
            return plugin.model_copy(update={"fingerprint": chosen})
        return plugin.model_copy(
            update={"fingerprint": chosen, "files": files, "code": None if chosen == code else code}
        )

    def _bytes(self, plugin: PluginSpec) -> str:
        own, *others = (
            self._given.get(file) or fingerprint(Path(file)) for file in (str(plugin.source), *plugin.files)
        )
        return combined(own, others)

    def _stored_under(self, plugin: PluginSpec, code: str, of_bytes: str, modules: list[Path]) -> str:
        if (store := self._store) is None:
            return code
        kind = "model" if isinstance(plugin, ModelSpec) else "strategy"
        memo = store.root / "plugins" / f"{kind}-{slug(plugin.name)}-{code}.txt"
        with suppress(OSError):
            if re.fullmatch(r"[0-9a-f]{16}", remembered := memo.read_text(errors="replace")):
                return remembered
        old = [stored for stored in stored_plugins(store, plugin) if stored.plugin.fingerprint == of_bytes]
        if old and modules:
            # Nothing was recorded of these modules, so only their place and their times can vouch for them.
            files = (file for path in modules for file in (path.parent.rglob("*") if path.name == "**" else [path]))
            changed = max(max(stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files))
            if not all(each.plugin.source == plugin.source and changed < begun_after(store, each) for each in old):
                names = ", ".join(module.name for module in modules[:3])
                doubt = f"{len(old)} stored cells of {plugin.name} may be from another version of {names}"
                print(f"Note: {doubt}. They are kept, but not used.", file=sys.stderr)
                old = []
        return self._decided.setdefault(memo, of_bytes if old else code)

    @cached_property
    def _from_store(self) -> list[PluginSpec]:
        """For a config with digests of bytes alone: the stored plug-ins that they lead to, in the config's places."""
        files = [file for file in self._given if file.endswith(".py")]
        if not files or self._store is None:
            return []
        stored, found = {plugin.to_json(): plugin for plugin in plugins_of_jobs(self._store)}, {}
        for plugin in (_moved(plugin, file) for plugin in stored.values() for file in files):
            if self._given.keys() >= set(plugin.files) and self._bytes(plugin) == plugin.fingerprint:
                found[plugin.source, plugin.name] = plugin
        return list(found.values())


def _moved(plugin: PluginSpec, file: str) -> PluginSpec:
    old, new = Path(str(plugin.source)).parent, Path(file).parent
    files = (str(new / path.relative_to(old) if path.is_relative_to(old) else path) for path in map(Path, plugin.files))
    return plugin.model_copy(update={"source": file, "files": tuple(files)})


def _parsed(key: str, text: str) -> PluginSpec:
    try:
        return (StrategyPlugin if "remasks" in json.loads(text) else ModelSpec).model_validate_json(text)
    except ValueError:
        raise UserError(f"The entry {key} under fingerprints is damaged. Remove it.") from None


# A Parquet file ends with the length of its footer, and a mark.
_LENGTH_BYTES, _END_BYTES = 4, 8
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)


class Stored(NamedTuple):
    plugin: PluginSpec
    cell: Path
    prompts: PromptSet


def plugins_of_jobs(store: StorePaths) -> Iterator[PluginSpec]:
    """As finished jobs were given them. A cell's own record has lost the order of the settings, which spells names."""
    for manifest in sorted((store.root / "manifests" / "generate").rglob("*.json")):
        with suppress(*_UNREADABLE):
            shard = read_shard(json.loads(manifest.read_bytes())["shard"])
            yield from shard.plugins
            if shard.prompts.model.family == "plugin":
                yield shard.prompts.model


def stored_plugins(store: StorePaths, like: PluginSpec) -> Iterator[Stored]:
    """Of the cells in the folders where those of `like` would be, finished jobs' or not."""
    pattern = f"{slug(like.name)}/*/*" if isinstance(like, ModelSpec) else f"*/*/*{slug(like.name)[:50]}*"
    for cell in sorted((store.root / "samples").glob(f"{pattern}/*.parquet")):
        # A damaged cell is reported by whoever needs it.
        with suppress(*_UNREADABLE):
            settings = json.JSONDecoder().raw_decode(_from_provenance(cell))[0]["settings"]
            prompts = stored_prompts(settings)
            if prompts.model.family == "plugin":
                yield Stored(prompts.model, cell, prompts)
            if "plugin" in settings:
                yield Stored(StrategyPlugin.model_validate(settings["plugin"]), cell, prompts)


def begun_after(store: StorePaths, stored: Stored) -> int:
    """A time in nanoseconds at which no job can have begun the cell: that of its prompts. 0 if it is unknown."""
    with suppress(*_UNREADABLE):
        # The manifest's, since a copy of the store may have later times.
        prompts = json.loads(store.manifest("prompts", stored.prompts.stem).read_bytes())["files"][0]
        return min(int(prompts["mtime_ns"]), stored.cell.stat().st_mtime_ns)
    return 0


def _from_provenance(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(-_END_BYTES, 2)
        file.seek(-_END_BYTES - int.from_bytes(file.read(_LENGTH_BYTES), "little"), 2)
        footer = file.read().decode("latin-1")
    return footer[footer.rindex('{"format_version"') :]
