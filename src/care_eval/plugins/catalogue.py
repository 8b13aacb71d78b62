"""The strategies that a study can name: the built-in ones, those of plug-in files, and installed ones."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.extensions import RemaskingStrategy
from care_eval.plugins.classes import distribution_names, installed_modules, plugin_classes
from care_eval.plugins.stored import PluginSpec
from care_eval.plugins.versions import PluginVersions
from care_eval.study.declarations.strategy import RESERVED, Strategy, Value
from care_eval.study.specs import StrategyPlugin, parse_with_plugin, plugin_for
from care_eval.study.strategies import STRATEGIES, base_name, canonical_strategy, order_of

_INHERITED = {
    "RemaskingStrategy": {name: getattr(RemaskingStrategy, name) for name in ("fraction", "warmup", "extra_pass")},
    "UnmaskingOrder": {},
}
# `human` is a row of every table.
_RESERVED = ("twin", "human")


def strategies_in(file: str, module: str | None = None) -> list[PluginSpec]:
    """Without their fingerprints."""
    plugins: list[PluginSpec] = []
    for base, inherited in _INHERITED.items():
        for found in plugin_classes(Path(file), base, distribution_names(module) if module else ()):
            own = {key: value for key, value in (inherited | found.attributes).items() if isinstance(value, Value)}
            names: dict[str, Any] = {"name": found.name, "class_name": found.class_name, "files": found.files}
            names["mixed_in"] = tuple(key for key in found.mixed_in if key in own)
            remasks = base == "RemaskingStrategy"
            plugins.append(
                StrategyPlugin(remasks=remasks, defaults=own, source=file, module=module, fingerprint="", **names)
            )
    return plugins


class StrategyPlugins:
    def __init__(self, versions: PluginVersions) -> None:
        self._versions = versions
        self._plugins: dict[str, StrategyPlugin] = {}
        self._searched_installed = False
        self._settings: dict[str, dict[str, Value]] = {}

    def add_file(self, file: str, module: str | None = None) -> bool:
        """Whether it defines any."""
        read = partial(strategies_in, file, module)
        plugins = self._versions.of_file(file, read, distribution_names(module) if module else ())
        self.add(plugins)
        return bool(plugins)

    def add(self, plugins: Iterable[PluginSpec]) -> None:
        """A file that is given by its path goes before an installed strategy of its name."""
        for plugin in (plugin for plugin in plugins if isinstance(plugin, StrategyPlugin)):
            known = self._plugins.get(plugin.name)
            if known is not None and plugin.module is not None and known.module is None:
                continue
            place = f"{plugin.class_name} in {plugin.source}"
            if known is not None or plugin.name in (*STRATEGIES, *_RESERVED):
                raise UserError(f"{place} is named {plugin.name!r}, which is taken. Rename it.")
            if not re.fullmatch(r"\w[\w.-]*", plugin.name):
                raise UserError(f"{place} is named {plugin.name!r}. Use only letters, digits and _.- in a name.")
            if taken := plugin.defaults.keys() & RESERVED:
                raise UserError(f"{place} has an attribute {taken.pop()}, which every strategy has. Rename it.")
            self._plugins[plugin.name] = plugin

    def catalogue(self, with_installed: bool = False) -> dict[str, Strategy]:
        if with_installed and not self._searched_installed:
            self._searched_installed = True
            planned = {plugin.module for plugin in self._plugins.values()}
            for module, file in installed_modules().items():
                if module not in planned:
                    self.add_file(file, module)
        return {name: plugin.info for name, plugin in self._plugins.items()}

    def canonical(self, text: str) -> str:
        unknown = {base_name(text), base_name(order_of(text))} - {"", *STRATEGIES, *self._plugins}
        return canonical_strategy(text, self.catalogue(bool(unknown)))

    def settings(self, canonical: str) -> dict[str, Value]:
        if canonical not in self._settings:
            self._settings[canonical] = parse_with_plugin(canonical, self.plugin_of(canonical))[1]
        return self._settings[canonical]

    def plugin_of(self, canonical: str) -> StrategyPlugin | None:
        return plugin_for(canonical, self._plugins)
