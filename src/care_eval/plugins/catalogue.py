"""The strategies, tasks and metrics that plug-ins add to those which a study can name."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from care_eval.errors import UserError, unknown_name
from care_eval.extensions import RemaskingStrategy, Sampler
from care_eval.plugins.classes import distribution_names, installed_modules, plugin_classes
from care_eval.plugins.lm_eval_tasks import HARNESS, installed_task, is_harness_file, task_codes
from care_eval.plugins.traits import traits_of
from care_eval.plugins.versions import PluginVersions, scoring_code
from care_eval.study.declarations import declared
from care_eval.study.declarations.axis import CELL_COLUMNS
from care_eval.study.declarations.metric import Metric
from care_eval.study.declarations.strategy import COMMON, Dial, Strategy, Value
from care_eval.study.fields import Spec, describe_mistake
from care_eval.study.layout import StorePaths
from care_eval.study.specs import MetricPlugin, PluginCode, PluginSpec
from care_eval.study.strategies import STRATEGIES, StrategyPlugin, StrategySpec, parse_strategy
from care_eval.study.tasks import BUNDLES, OWN, TASKS

#: The settings that a strategy has from its base class.
_INHERITED = {
    "RemaskingStrategy": {name: getattr(RemaskingStrategy, name) for name in ("fraction", "warmup", "extra_pass")},
    "UnmaskingOrder": {},
    "Sampler": {name: getattr(Sampler, name) for name in ("attention_layers", "patience")},
}
# `twin` begins the name of a control, and `human` is a row of every table.
_NO_STRATEGY_NAMES = ("twin", "human")
# What the cells table, and the tables that are made from it, call their own columns.
_TAKEN_COLUMNS = re.compile(
    r"(?:score|mauve|acceptance|item_|nfe|ppl|n_|p_|ci_|own_|note|budget|saturated|samples|sentence_final|ended_early).*"
    r"|.*_(?:se|df|human|gap|tokens|revision|version|low|high)|[a-z]|se|df|gap|size|unit|units|seeds|level|amount|status"
    r"|metric|value|mean|human|verdict|corpus|template|setup|evaluator|featurizer|dtype|trials|partial|remasks|by_steps"
    r"|suppress_eos|unanswered|timed_out|missing_module|on_front|baseline|documents|fraction|method|needed|edition"
    r"|dial|adaptive_order|cut_off|unparsed|match|recipe|published|met|source|loss_.*|across_templates"
)


def strategies_in(file: str, module: str | None = None) -> list[PluginSpec]:
    """The strategies that a file defines, without their fingerprints. An installed one is imported as `module`."""
    plugins: list[PluginSpec] = []
    for base, inherited in _INHERITED.items():
        for found in plugin_classes(Path(file), base, distribution_names(module), plain=("dial",)):
            defaults = {key: value for key, value in (inherited | found.attributes).items() if isinstance(value, Value)}
            refuse_common_settings(f"{found.class_name} in {file}", defaults)
            traits = traits_of(Path(file), found, distribution_names(module))
            plugin = StrategyPlugin(
                name=found.name,
                class_name=found.class_name,
                remasks=base == "RemaskingStrategy",
                is_sampler=base == "Sampler",
                defaults=defaults,
                mixed_in=tuple(key for key in found.mixed_in if key in defaults),
                dial=checked_dial(f"{found.class_name} in {file}", found.attributes.get("dial"), defaults),
                ignores_noise=base != "RemaskingStrategy" and traits.ignores_noise,
                multiplies=traits.multiplies,
                source=file,
                module=module,
                files=found.files,
                fingerprint="",
            )
            plugins.append(plugin)
    return plugins


def checked_dial(owner: str, dial: object, defaults: Mapping[str, Value]) -> Dial | None:
    """A plug-in's attribute `dial`, given the settings that it has."""
    if dial is None:
        return None
    if not (isinstance(dial, tuple | list) and len(dial) == 3 and isinstance(dial[0], str)):
        raise UserError(f'{owner} has dial = {dial!r}. Name a setting and its range, as in dial = ("tau", 0.0, 1.0).')
    setting, low, high = dial
    numbers = [key for key, value in defaults.items() if type(value) in (int, float)]
    if setting not in numbers:
        raise unknown_name(f"dial of {owner}:", setting, numbers, "Give it a number in the class body.")
    if not all(type(end) in (int, float) and math.isfinite(end) for end in (low, high)) or low >= high:
        raise UserError(f"{owner} has dial = {dial!r}. Its range must be two finite numbers, the lower one first.")
    if all(isinstance(number, int) for number in (defaults[setting], low, high)):
        return Dial(setting, low, high)
    return Dial(setting, float(low), float(high))


def refuse_common_settings(owner: str, settings: Iterable[str]) -> None:
    """A plug-in that was recorded with such a setting is not refused until it is to run, so its cells can be read."""
    for key in settings:
        if key in (*COMMON, "on"):
            raise UserError(f"{owner} has an attribute {key}, which is a setting that strategies share. Rename it.")


class StrategyPlugins:
    """The strategies of plug-in files and of installed packages. The latter are sought only for an unknown name."""

    def __init__(self, versions: PluginVersions) -> None:
        self._versions = versions
        self.plugins: dict[str, StrategyPlugin] = {}
        self._searched_installed = False

    def add(self, plugins: Iterable[PluginSpec]) -> None:
        """A file that is given by its path goes before an installed strategy of its name."""
        for plugin in (plugin for plugin in plugins if isinstance(plugin, StrategyPlugin)):
            known = self.plugins.get(plugin.name)
            if known is not None and plugin.module is not None and known.module is None:
                continue
            place = f"{plugin.class_name} in {plugin.source}"
            if known is not None or plugin.name in (*STRATEGIES, *_NO_STRATEGY_NAMES):
                raise UserError(f"{place} is named {plugin.name!r}, which is taken. Rename it.")
            if not re.fullmatch(r"\w[\w.-]*", plugin.name):
                raise UserError(f"{place} is named {plugin.name!r}. Use only letters, digits and _.- in a name.")
            self.plugins[plugin.name] = plugin

    def catalogue(self) -> dict[str, Strategy]:
        self._add_installed()
        return {name: plugin.info for name, plugin in self.plugins.items()}

    def _add_installed(self) -> None:
        if not self._searched_installed:
            self._searched_installed = True
            planned = {plugin.module for plugin in self.plugins.values()}
            for module, file in installed_modules().items():
                if module not in planned:
                    self.add(self._versions.of_file(file, partial(strategies_in, file, module)))

    def canonical(self, strategy: str | StrategySpec) -> StrategySpec:
        strategy = parse_strategy(strategy) if isinstance(strategy, str) else strategy
        names = {strategy.name, (strategy.order or strategy).name}
        if not names <= {*STRATEGIES, *self.plugins}:
            self._add_installed()
        return strategy.canonical(self.plugins, keep_dial=True)

    def plugin_named(self, name: str) -> StrategyPlugin | None:
        return self.plugins.get(name)


class TaskPlugin(Spec):
    #: The same code without its scorer, so that mending that generates nothing.
    prompts: PluginCode
    scorer: PluginCode
    data: str | None = None


_TASKS_AND_METRICS = TypeAdapter(list[TaskPlugin | MetricPlugin])


def scoring_entry(plugins: list[TaskPlugin | MetricPlugin]) -> str:
    """How a study's fingerprints keep the tasks and metrics of one file."""
    return _TASKS_AND_METRICS.dump_json(plugins).decode()


class ScoringPlugins:
    """The tasks and metrics of plug-in files, and the tasks in lm-eval's format."""

    def __init__(self, fingerprints: dict[str, str], store: StorePaths | None) -> None:
        """`fingerprints` gets them as planned, under FILE::scoring, so that their results outlive the file."""
        self._fingerprints, self._store = fingerprints, store
        self.tasks: dict[str, TaskPlugin] = {}
        self.metrics: list[MetricPlugin] = []

    def add_file(self, file: str, afresh: bool = False) -> bool:
        """Whether it defines any. A file that the study was planned with is read only `afresh`."""
        key = f"{file}::scoring"
        if afresh or not any(known.partition("::")[0] == file for known in self._fingerprints):
            found = self._read(file)
            self._fingerprints.pop(key, None)
            if found:
                self._fingerprints[key] = scoring_entry(found)
        try:
            found = _TASKS_AND_METRICS.validate_json(self._fingerprints.get(key, "[]"))
        except ValidationError:
            raise UserError(f"The entry {key} under fingerprints is damaged. Remove it.") from None
        for plugin in found:
            name = plugin.scorer.name if isinstance(plugin, TaskPlugin) else plugin.name
            if name in self.tasks or any(name == metric.name for metric in self.metrics):
                raise UserError(f"{file} names something {name!r}, as another plug-in does. Rename it.")
            if isinstance(plugin, TaskPlugin):
                self.tasks[name] = plugin
            else:
                self.metrics.append(plugin)
        return bool(found)

    def _read(self, file: str) -> list[TaskPlugin | MetricPlugin]:
        if file.startswith(HARNESS):
            return [TaskPlugin(**task_codes(installed_task(file.removeprefix(HARNESS)), None, is_installed=True))]
        if is_harness_file(file):
            return [TaskPlugin(**task_codes(Path(file), self._store))]
        return [*_tasks_in(Path(file), self._store), *_metrics_in(Path(file), self._store)]

    def task(self, name: str) -> TaskPlugin | None:
        """None for a built-in task."""
        if name.startswith(OWN) and name not in self.tasks:
            raise unknown_name("task", name, self.tasks, "Give its file as a plug-in.")
        if name.startswith(HARNESS) and name not in self.tasks:
            self.add_file(name)
        return self.tasks.get(name)

    def metrics_for(self, task: str) -> tuple[MetricPlugin, ...]:
        known = [*TASKS, *(name.removeprefix(OWN) for name in self.tasks)]
        for metric in self.metrics:
            for name in metric.tasks:
                if name not in known and name not in TASKS:
                    raise unknown_name(f"task of the metric {metric.name}", name, known)
        names = {task, task.removeprefix(OWN)}
        measured = (metric for metric in self.metrics if not metric.tasks or names & {*metric.tasks})
        return tuple(sorted(measured, key=lambda metric: metric.name))


def _tasks_in(file: Path, store: StorePaths | None) -> Iterator[TaskPlugin]:
    for found in plugin_classes(file, "QuestionTask", plain=("data",)):
        name, data = OWN + found.name, found.attributes.get("data")
        if found.name in (*TASKS, *BUNDLES) or name not in TASKS:
            raise UserError(f"{file}: the task name {found.name!r} is taken, or has more than letters, digits and _.-")
        yield TaskPlugin(
            prompts=scoring_code(file, found, name, store, without="score"),
            scorer=scoring_code(file, found, name, store),
            data=None if data is None else str(file.parent / str(data)),
        )


def _metrics_in(file: Path, store: StorePaths | None) -> Iterator[MetricPlugin]:
    described = ("label", "higher", "gap", "tasks")
    for found in plugin_classes(file, "SampleMetric", plain=described):
        name, known = found.name.lower(), [*CELL_COLUMNS, *(metric.column for metric in declared(Metric))]
        if name in known or _TAKEN_COLUMNS.fullmatch(name):
            raise UserError(f"{file}: the metric {name!r} is named like a built-in column. Try my_{name}_value.")
        given = {key: value for key, value in found.attributes.items() if key in described}
        try:
            yield MetricPlugin.model_validate(scoring_code(file, found, name, store).model_dump() | given)
        except ValidationError as error:
            raise UserError(f"{found.class_name} in {file}: {describe_mistake(error)}") from None
