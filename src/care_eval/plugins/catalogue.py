"""The strategies that a study can name: the built-in ones, those of plug-in files, and installed ones."""

import ast
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from care_eval.errors import UserError, unknown_name
from care_eval.extensions import RemaskingStrategy
from care_eval.plugins.classes import PluginClass, distribution_names, installed_modules, plugin_classes
from care_eval.plugins.imports import has_rival, local_modules
from care_eval.plugins.lm_eval_tasks import (
    HARNESS,
    files_behind,
    installed_task,
    require_generation,
    task_fingerprint,
    whole_config,
)
from care_eval.plugins.named_files import named_files
from care_eval.plugins.noted_reads import fingerprint_as_read, unlisted_files
from care_eval.plugins.versions import PluginSpec, PluginVersions
from care_eval.study.declarations import declared
from care_eval.study.declarations.axis import CELL_COLUMNS
from care_eval.study.declarations.metric import Metric
from care_eval.study.declarations.strategy import RESERVED, Strategy, Value
from care_eval.study.fields import Spec, describe_mistake
from care_eval.study.fingerprints import code_digest, code_fingerprint, part_of
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.specs import MetricPlugin, PluginCode
from care_eval.study.strategies import STRATEGIES, StrategyPlugin, StrategySpec, parse_strategy
from care_eval.study.tasks import BUNDLES, OWN, TASKS

_INHERITED = {
    "RemaskingStrategy": {name: getattr(RemaskingStrategy, name) for name in ("fraction", "warmup", "extra_pass")},
    "UnmaskingOrder": {},
}
# `human` is a row of every table.
_NO_STRATEGY_NAMES = ("twin", "human")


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
            if known is not None or plugin.name in (*STRATEGIES, *_NO_STRATEGY_NAMES):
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

    def canonical(self, strategy: str | StrategySpec) -> StrategySpec:
        strategy = parse_strategy(strategy) if isinstance(strategy, str) else strategy
        names = {strategy.name, (strategy.order or strategy).name}
        self.catalogue(with_installed=not names <= {*STRATEGIES, *self._plugins})
        return strategy.canonical(self._plugins)

    def plugin_named(self, name: str) -> StrategyPlugin | None:
        return self._plugins.get(name)


# What the cells table, and the tables that are made from it, call their own columns.
_TAKEN = re.compile(
    r"(?:score|mauve|acceptance|item_|nfe|ppl|n_|p_|ci_|own_|note|budget|saturated|samples|sentence_final|ended_early).*"
    r"|.*_(?:se|df|human|gap|tokens|revision|version|low|high)|[a-z]|se|df|gap|size|unit|units|seeds|level|amount|status"
    r"|metric|value|mean|human|verdict|corpus|template|setup|evaluator|featurizer|dtype|trials|partial|remasks|by_steps"
    r"|suppress_eos|unanswered|timed_out|missing_module|on_front|baseline|documents|fraction|method|needed|edition"
    r"|cut_off|unparsed|match|recipe|published|met|source|loss_.*|across_templates"
)


class TaskPlugin(Spec):
    #: The same code without its scorer, so that mending that generates nothing.
    prompts: PluginCode
    scorer: PluginCode
    data: str | None = None


_FOUND = TypeAdapter(list[TaskPlugin | MetricPlugin])


class ScoringPlugins:
    def __init__(self, fingerprints: dict[str, str], store: StorePaths | None) -> None:
        """`fingerprints` gets them as planned, under FILE::scoring, so that their results outlive the file."""
        self._fingerprints, self._store = fingerprints, store
        self.tasks: dict[str, TaskPlugin] = {}
        self._metrics: dict[str, MetricPlugin] = {}

    def add_file(self, file: str, afresh: bool = False) -> bool:
        """Whether it defines any. A file that the study was planned with is read only `afresh`."""
        key = f"{file}::scoring"
        if afresh or not any(known.partition("::")[0] == file for known in self._fingerprints):
            found: list[TaskPlugin | MetricPlugin]
            found = (
                [_harness_task(Path(file), self._store)] if is_harness_file(file) else _classes(Path(file), self._store)
            )
            self._fingerprints.pop(key, None)
            self._fingerprints |= {key: _FOUND.dump_json(found).decode()} if found else {}
        try:
            found = _FOUND.validate_json(self._fingerprints.get(key, "[]"))
        except ValidationError:
            raise UserError(f"The entry {key} under fingerprints is damaged. Remove it.") from None
        self._metrics = {name: each for name, each in self._metrics.items() if each.source != file}
        self.tasks = {name: each for name, each in self.tasks.items() if each.scorer.source != file}
        for plugin in found:
            code = plugin.scorer if isinstance(plugin, TaskPlugin) else plugin
            if code.name in self.tasks or code.name in self._metrics:
                raise UserError(f"{file} names something {code.name!r}, as another plug-in does. Rename it.")
            if isinstance(plugin, TaskPlugin):
                self.tasks[code.name] = plugin
            else:
                self._metrics[code.name] = plugin
        return bool(found)

    @property
    def metrics(self) -> list[MetricPlugin]:
        return list(self._metrics.values())

    def task(self, name: str) -> TaskPlugin | None:
        if name.startswith(OWN) and name not in self.tasks:
            raise unknown_name("task", name, self.tasks, "Give its file as a plug-in.")
        if name.startswith(HARNESS) and name not in self.tasks:
            if (key := f"{name}::scoring") not in self._fingerprints:
                task = _harness_task(installed_task(name.removeprefix(HARNESS)), None, is_installed=True)
                self._fingerprints[key] = _FOUND.dump_json([task]).decode()
            self.add_file(name)
        return self.tasks.get(name)

    def metrics_for(self, task: str) -> tuple[MetricPlugin, ...]:
        for metric in self.metrics:
            known = [*TASKS, *(name.removeprefix(OWN) for name in self.tasks)]
            for name in (name for name in metric.tasks if name not in known and name not in TASKS):
                raise unknown_name(f"task of the metric {metric.name}", name, known)
        names = {task, task.removeprefix(OWN)}
        return tuple(each for _, each in sorted(self._metrics.items()) if not each.tasks or names & {*each.tasks})


def is_harness_file(file: str) -> bool:
    return file.endswith((".yaml", ".yml"))


def fingerprint_of(file: Path, class_name: str, files: tuple[str, ...], without: str = "") -> str:
    """Of one class of a file."""
    others = code_fingerprint(Path(files[0]), files[1:]) if files else ""
    return digest(class_name, code_digest(file.read_bytes(), class_name, without), others)


def _code(file: Path, found: PluginClass, name: str, store: StorePaths | None, without: str = "") -> PluginCode:
    modules = local_modules(file, list(map(Path, found.files)))
    imported = {
        (getattr(node, "module", None) or alias.name).partition(".")[0]
        for node in ast.walk(part_of(file.read_bytes(), found.class_name, without))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    # Local modules count only where this very code imports one.
    is_local = "importlib" in imported or imported & {each.partition(".")[0] for each in modules.values()}
    own = modules if is_local else {}
    # A task's items have a fingerprint of their own.
    items = [(file.parent / str(found.attributes.get("data"))).resolve()] if name.startswith(OWN) else []
    named = named_files(file, own, found.class_name, without)
    named = unlisted_files(store, name, file, named, [*map(Path, found.files), *items])
    files = (*found.files, *map(str, (*own, *named.certain)))
    fingerprint = fingerprint_of(file, found.class_name, files, without)
    code = PluginCode(name=name, class_name=found.class_name, source=str(file), files=files, fingerprint=fingerprint)
    return _as_read(code, store, bool(named.possible) or has_rival(file, own))


def _as_read(code: PluginCode, store: StorePaths | None, in_doubt: bool) -> PluginCode:
    chosen = fingerprint_as_read(store, code.name, code.fingerprint, Path(code.source), in_doubt)
    if chosen == code.fingerprint:
        return code
    return code.model_copy(update={"fingerprint": chosen, "code": code.fingerprint})


def _classes(file: Path, store: StorePaths | None) -> list[TaskPlugin | MetricPlugin]:
    plugins: list[TaskPlugin | MetricPlugin] = []
    for found in plugin_classes(file, "QuestionTask", plain=("data",)):
        if found.name in (*TASKS, *BUNDLES) or OWN + found.name not in TASKS:
            raise UserError(f"{file}: the task name {found.name!r} is taken, or has more than letters, digits and _.-")
        name, data = OWN + found.name, found.attributes.get("data")
        parts = {"prompts": _code(file, found, name, store, without="score"), "scorer": _code(file, found, name, store)}
        plugins.append(TaskPlugin(**parts, data=None if data is None else str(file.parent / str(data))))
    described = ("label", "higher", "gap", "tasks")
    for found in plugin_classes(file, "SampleMetric", plain=described):
        name, known = found.name.lower(), [*CELL_COLUMNS, *(metric.column for metric in declared(Metric))]
        if name in known or _TAKEN.fullmatch(name):
            raise UserError(f"{file}: the metric {name!r} is named like a built-in column. Try my_{name}_value.")
        try:
            given = {key: value for key, value in found.attributes.items() if key in described}
            plugins.append(MetricPlugin.model_validate(_code(file, found, name, store).model_dump() | given))
        except ValidationError as error:
            raise UserError(f"{found.class_name} in {file}: {describe_mistake(error)}") from None
    return plugins


def harness_file(code: PluginCode) -> Path:
    """The YAML of a task of lm-eval, as it was when the study was planned."""
    file = Path(code.source) if code.source else installed_task(code.name.removeprefix(HARNESS))
    if all(task_fingerprint(file, with_scorer) != (code.code or code.fingerprint) for with_scorer in (True, False)):
        raise UserError(f"{file}, or a file that it uses, has changed since this study was planned. Start it anew.")
    return file


def _harness_task(file: Path, store: StorePaths | None, is_installed: bool = False) -> TaskPlugin:
    config = whole_config(file)
    if (name := f"{HARNESS}{config.get('task', '')}") not in TASKS:
        raise UserError(f"{file} is no single task of lm-eval: `task` must be a name of letters, digits and _.-")
    require_generation(name, config)
    # An installed one is found by its name, since a job may have an environment of its own.
    place = {"name": name} | ({"source": ""} if is_installed else {"source": str(file), "files": files_behind(file)})
    parts = {}
    for part, with_scorer in (("prompts", False), ("scorer", True)):
        code = PluginCode.model_validate(place | {"fingerprint": task_fingerprint(file, with_scorer)})
        functions = [Path(each) for each in code.files if each.endswith(".py")]
        parts[part] = _as_read(code, store, any(_is_in_doubt(each, code.files) for each in functions))
    return TaskPlugin.model_validate(parts)


def _is_in_doubt(functions: Path, covered: tuple[str, ...]) -> bool:
    modules = local_modules(functions)
    named = unlisted_files(None, "", functions, named_files(functions, modules), list(map(Path, covered)))
    return bool(named.certain or named.possible) or has_rival(functions, modules)
