"""The plug-ins that a study can name. Its `fingerprints` keep each as planned, so that its results outlive its file.

A model or a strategy is kept under FILE::CLASS, and a file's tasks and metrics together under FILE::scoring.
"""

import re
from collections.abc import Container, Iterable
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from care_eval.errors import UserError, unknown_name
from care_eval.plugins.classes import installed_modules
from care_eval.plugins.definitions import generators_in, scorers_in
from care_eval.plugins.lm_eval_tasks import HARNESS, is_harness_file
from care_eval.plugins.versions import PluginVersions
from care_eval.study.config import Config
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.layout import StorePaths
from care_eval.study.specs import AnyCode, MetricPlugin, ModelSpec, TaskPlugin
from care_eval.study.strategies import STRATEGIES, StrategySpec, parse_strategy
from care_eval.study.tasks import OWN, TASKS

Plugin = StrategyPlugin | ModelSpec | TaskPlugin | MetricPlugin
#: By kind and name. The kinds are the keys of a grid, and `metrics`.
Plugins = dict[tuple[str, str], Plugin]

_SCORERS = TypeAdapter(list[TaskPlugin | MetricPlugin])
# `twin` begins the name of a control, and `human` is a row of every table.
_NO_STRATEGY_NAMES = ("twin", "human")


class Catalogue:
    """The strategies of installed packages are sought only for an unknown name."""

    def __init__(
        self, files: Iterable[str], fingerprints: dict[str, str], store: StorePaths | None, other_models: Container[str]
    ) -> None:
        self._fingerprints, self._store, self._other_models = fingerprints, store, other_models
        self._has_installed = False
        self.versions = PluginVersions(fingerprints, store)
        self.strategies: dict[str, StrategyPlugin] = {}
        self.models: dict[str, ModelSpec] = {}
        self.tasks: dict[str, TaskPlugin] = {}
        self.metrics: dict[str, MetricPlugin] = {}
        for file in files:
            self._add_file(file)
        self._add(self.versions.installed())

    @property
    def by_kind(self) -> Plugins:
        kinds = ("strategies", "models", "tasks", "metrics")
        return {(kind, name): plugin for kind in kinds for name, plugin in getattr(self, kind).items()}

    def strategy(self, given: str | StrategySpec) -> StrategySpec:
        """Checks it, and gives its one spelling."""
        strategy = parse_strategy(given) if isinstance(given, str) else given
        if not {strategy.name, (strategy.order or strategy).name} <= {*STRATEGIES, *self.strategies}:
            self.add_installed()
        return strategy.canonical(self.strategies, keep_dial=True)

    def task(self, name: str) -> TaskPlugin | None:
        """None for a built-in task."""
        if name.startswith(OWN) and name not in self.tasks:
            raise unknown_name("task", name, self.tasks, "Give its file as a plug-in.")
        if name.startswith(HARNESS) and name not in self.tasks:
            self._add_file(name)
        return self.tasks.get(name)

    def metrics_for(self, task: str) -> tuple[MetricPlugin, ...]:
        known = [*TASKS, *(name.removeprefix(OWN) for name in self.tasks)]
        for metric in self.metrics.values():
            for name in metric.tasks:
                if name not in known and name not in TASKS:
                    raise unknown_name(f"task of the metric {metric.name}", name, known)
        names = {task, task.removeprefix(OWN)}
        return tuple(each for _, each in sorted(self.metrics.items()) if not each.tasks or names & {*each.tasks})

    def add_installed(self) -> None:
        if not self._has_installed:
            self._has_installed = True
            planned = {plugin.module for plugin in self.strategies.values()}
            for module, file in installed_modules().items():
                if module not in planned:
                    self._add(self.versions.of_file(file, partial(generators_in, file, module)))

    def _add_file(self, file: str) -> None:
        """A file that the study was planned with is not read again."""
        planned, key = [each for each in self._fingerprints if each.partition("::")[0] == file], f"{file}::scoring"
        if not planned:
            read_scorers(file, self._fingerprints, self._store)
        try:
            found: list[Plugin] = [*_SCORERS.validate_json(self._fingerprints.get(key, "[]"))]
        except ValidationError:
            raise UserError(f"The entry {key} under fingerprints is damaged. Remove it.") from None
        if planned != [key] and not is_harness_file(file) and not file.startswith(HARNESS):
            found += self.versions.of_file(file, partial(generators_in, file))
        if not found and not planned:
            raise UserError(
                f"{file} defines no subclass of RemaskingSampler, RemaskingStrategy, UnmaskingOrder, Sampler, "
                "QuestionTask or SampleMetric. Add one at the top level of the file."
            )
        self._add(found)

    def _add(self, plugins: Iterable[Plugin]) -> None:
        for plugin in plugins:
            match plugin:
                case TaskPlugin(scorer=code):
                    _require_free(code, code.name in self.tasks)
                    self.tasks[code.name] = plugin
                case MetricPlugin(name=name):
                    _require_free(plugin, name in self.metrics)
                    self.metrics[name] = plugin
                case ModelSpec(name=name):
                    _require_free(plugin, name in self.models or name in self._other_models)
                    self.models[name] = plugin
                case StrategyPlugin(name=name):
                    # A file that is given by its path goes before an installed strategy of its name.
                    if name in self.strategies and plugin.module and not self.strategies[name].module:
                        continue
                    _require_free(plugin, name in (*self.strategies, *STRATEGIES, *_NO_STRATEGY_NAMES))
                    if not re.fullmatch(r"\w[\w.-]*", name):
                        raise UserError(f"{_is_named(plugin)}. Use only letters, digits and _.- in a name.")
                    self.strategies[name] = plugin


def _is_named(plugin: AnyCode) -> str:
    return f"{plugin.class_name or 'The task'} in {plugin.source} is named {plugin.name!r}"


def _require_free(plugin: AnyCode, is_taken: bool) -> None:
    if is_taken:
        raise UserError(f"{_is_named(plugin)}, which is taken. Rename it.")


def read_scorers(file: str, fingerprints: dict[str, str], store: StorePaths | None) -> bool:
    """Keeps a file's tasks and metrics in `fingerprints` as they are now, and says whether it has any."""
    fingerprints.pop(f"{file}::scoring", None)
    if found := scorers_in(file, store):
        fingerprints[f"{file}::scoring"] = _SCORERS.dump_json(found).decode()
    return bool(found)


def version_of(plugin: Plugin) -> str | None:
    """The fingerprint that its results are stored under."""
    return plugin.prompts.fingerprint if isinstance(plugin, TaskPlugin) else plugin.fingerprint


def with_plugins(config: Config, plugins: Plugins) -> Config:
    """The config with these plug-ins and no others, each as it is described here and not as its file is."""
    kept = {key: text for key, text in config.fingerprints.items() if text[:1] != "{" and not key.endswith("::scoring")}
    files: dict[str, list[TaskPlugin | MetricPlugin]] = {}
    for plugin in plugins.values():
        if isinstance(plugin, TaskPlugin | MetricPlugin):
            # An installed task of lm-eval has no file, and is kept under its name.
            code = plugin.scorer if isinstance(plugin, TaskPlugin) else plugin
            files.setdefault(code.source or code.name, []).append(plugin)
            continue
        kept[f"{plugin.source}::{plugin.class_name}"] = plugin.to_json()
        if not (isinstance(plugin, StrategyPlugin) and plugin.module):
            files.setdefault(str(plugin.source), [])
    # Release 0.1.0 kept a digest of each file's bytes, for which its classes now stand.
    kept = {key: text for key, text in kept.items() if key not in config.plugins}
    kept |= {f"{file}::scoring": _SCORERS.dump_json(scoring).decode() for file, scoring in files.items() if scoring}
    paths = tuple(file for file in files if Path(file).is_absolute())
    return config.model_copy(update={"plugins": paths, "fingerprints": kept})
