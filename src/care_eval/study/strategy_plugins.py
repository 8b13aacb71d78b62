"""The strategies that a study can name: the built-in ones, those of plug-in files, and installed ones."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from care_eval.errors import UserError
from care_eval.extensions import RemaskingStrategy
from care_eval.study.catalogue import COMMON, STRATEGIES, StrategyInfo, Value
from care_eval.study.plugins import installed_modules, plugin_classes
from care_eval.study.specs import StrategyPlugin, parse_with_plugin
from care_eval.study.strategies import base_name, canonical_strategy

_INHERITED = {
    "RemaskingStrategy": {name: getattr(RemaskingStrategy, name) for name in ("fraction", "warmup", "extra_pass")},
    "UnmaskingOrder": {},
}
# `human` is a row of every table.
_RESERVED = ("twin", "human")


class StrategyPlugins:
    def __init__(self, fingerprint: Callable[[str, Iterable[str]], str]) -> None:
        self._fingerprint = fingerprint
        self._plugins: dict[str, StrategyPlugin] = {}
        self._searched_installed = False
        self._settings: dict[str, dict[str, Value]] = {}

    def add_file(self, file: str, module: str | None = None) -> bool:
        """Whether it defines any. A file that is given by its path goes before an installed strategy of its name."""
        classes = [(base, found) for base in _INHERITED for found in plugin_classes(Path(file), base)]
        for base, found in classes:
            known = self._plugins.get(found.name)
            if known is not None and module is not None and known.module is None:
                continue
            place = f"{found.class_name} in {file}"
            if known is not None or found.name in (*STRATEGIES, *_RESERVED):
                raise UserError(f"{place} is named {found.name!r}, which is taken. Rename it.")
            if not re.fullmatch(r"\w[\w.-]*", found.name):
                raise UserError(f"{place} is named {found.name!r}. Use only letters, digits and _.- in a name.")
            own = {
                key: value for key, value in (_INHERITED[base] | found.attributes).items() if isinstance(value, Value)
            }
            if taken := own.keys() & COMMON:
                raise UserError(f"{place} has an attribute {taken.pop()}, which every strategy has. Rename it.")
            self._plugins[found.name] = StrategyPlugin(
                name=found.name,
                class_name=found.class_name,
                remasks=base == "RemaskingStrategy",
                defaults=own,
                source=file,
                module=module,
                files=found.files,
                fingerprint=self._fingerprint(file, found.files),
            )
        return bool(classes)

    def catalogue(self, with_installed: bool = False) -> dict[str, StrategyInfo]:
        if with_installed and not self._searched_installed:
            self._searched_installed = True
            for module, file in installed_modules().items():
                self.add_file(file, module)
        return {name: plugin.info for name, plugin in self._plugins.items()}

    def canonical(self, text: str) -> str:
        name = base_name(text)
        return canonical_strategy(text, self.catalogue(name not in STRATEGIES and name not in self._plugins))

    def settings(self, canonical: str) -> dict[str, Value]:
        if canonical not in self._settings:
            self._settings[canonical] = parse_with_plugin(canonical, self.plugin_of(canonical))[1]
        return self._settings[canonical]

    def plugin_of(self, canonical: str) -> StrategyPlugin | None:
        return self._plugins.get(base_name(canonical))
