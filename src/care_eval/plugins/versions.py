"""Which version of a plug-in a study means, and so under which fingerprint its results are stored.

A fingerprint is of the plug-in's code, with the local modules that it imports and the files that it names. Release
0.1.0 took it of the plug-in's bytes alone. A model or a strategy keeps that one where the cells under it are known to
be of today's code.
"""

import ast
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from care_eval.errors import UserError
from care_eval.plugins.classes import PluginClass, distribution_names
from care_eval.plugins.imports import has_rival, local_modules
from care_eval.plugins.named_files import is_covered, named_files
from care_eval.plugins.noted_reads import as_read, fingerprint_as_read, unlisted_files
from care_eval.store.format1 import has_sound_cells, moved_plugin, plugins_of_jobs
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.fingerprints import code_fingerprint, combined, fingerprint, fingerprint_of, part_of
from care_eval.study.keys import slug
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec, PluginCode, PluginSpec
from care_eval.study.tasks import OWN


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
        chosen = of_bytes if has_sound_cells(self._store, plugin, of_bytes, unlisted) else code
        return self._decided.setdefault(memo, chosen)

    @cached_property
    def _from_store(self) -> list[PluginSpec]:
        """For a config with digests of bytes alone: the stored plug-ins that they lead to, in the config's places."""
        files = [file for file in self._given if file.endswith(".py")]
        if not files or self._store is None:
            return []
        stored, found = {plugin.to_json(): plugin for plugin in plugins_of_jobs(self._store)}, {}
        for plugin in (moved_plugin(plugin, file) for plugin in stored.values() for file in files):
            if self._given.keys() >= set(plugin.files) and self._bytes(plugin) == plugin.fingerprint:
                found[plugin.source, plugin.name] = plugin
        return list(found.values())


def _parsed(key: str, text: str) -> PluginSpec:
    try:
        return (StrategyPlugin if "remasks" in json.loads(text) else ModelSpec).model_validate_json(text)
    except ValueError:
        raise UserError(f"The entry {key} under fingerprints is damaged. Remove it.") from None
