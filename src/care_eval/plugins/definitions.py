"""The strategies, models, tasks and metrics that a plug-in file defines, as its source shows them."""

import ast
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from care_eval.errors import UserError, unknown_name
from care_eval.extensions import RemaskingStrategy, Sampler
from care_eval.plugins.classes import PluginClass, distribution_names, plugin_classes
from care_eval.plugins.imports import local_modules
from care_eval.plugins.lm_eval_tasks import HARNESS, installed_task, is_harness_file, task_plugin
from care_eval.plugins.versions import scoring_code
from care_eval.study.declarations import declared
from care_eval.study.declarations.axis import CELL_COLUMNS
from care_eval.study.declarations.metric import Metric
from care_eval.study.declarations.strategy import COMMON, Dial, StrategyPlugin, Value
from care_eval.study.fields import describe_mistake
from care_eval.study.fingerprints import part_of
from care_eval.study.layout import StorePaths
from care_eval.study.specs import MetricPlugin, ModelSpec, PluginSpec, TaskPlugin
from care_eval.study.tasks import BUNDLES, OWN, TASKS

#: The settings that a strategy has from its base class.
_INHERITED = {
    "RemaskingStrategy": {name: getattr(RemaskingStrategy, name) for name in ("fraction", "warmup", "extra_pass")},
    "UnmaskingOrder": {},
    "Sampler": {name: getattr(Sampler, name) for name in ("attention_layers", "patience")},
}
# What the cells table, and the tables that are made from it, call their own columns.
_TAKEN_COLUMNS = re.compile(
    r"(?:score|mauve|acceptance|item_|nfe|ppl|n_|p_|ci_|own_|note|budget|saturated|samples|sentence_final|ended_early).*"
    r"|.*_(?:se|df|human|gap|tokens|revision|version|low|high)|[a-z]|se|df|gap|size|unit|units|seeds|level|amount|status"
    r"|metric|value|mean|human|verdict|corpus|template|setup|evaluator|featurizer|dtype|trials|partial|remasks|by_steps"
    r"|suppress_eos|unanswered|timed_out|missing_module|on_front|baseline|documents|fraction|method|needed|edition"
    r"|dial|adaptive_order|cut_off|unparsed|match|recipe|published|met|source|loss_.*|across_templates"
)
# A word that is added here gives more cells a new key, so add none.
_OF_PRODUCTS = re.compile(
    r"@|(add|badd)?b?mm|(add)?mv|(v|tensor|multi_|vec)?dot|matmul|einsum|inner|cdist|(bi)?linear|conv\dd|jit"
    r"|scaled_dot_product_attention|from_pretrained|weights_only|map_location|transformers"
    r"|Module|Sequential|(Bil|L)inear|Conv\dd|LSTM|GRU|RNN|MultiheadAttention|Transformer\w*"
)


def generators_in(file: str, module: str | None = None) -> list[PluginSpec]:
    """A file's strategies and models, without their fingerprints. An installed one is imported as `module`."""
    installed = distribution_names(module)
    strategies: list[PluginSpec] = [
        _strategy(file, module, base, found)
        for base in _INHERITED
        for found in plugin_classes(Path(file), base, installed, plain=["dial"])
    ]
    models = [] if module else plugin_classes(Path(file), "RemaskingSampler", plain=["packed"])
    return strategies + [_model(file, found) for found in models]


def _model(file: str, found: PluginClass) -> ModelSpec:
    return ModelSpec(
        name=found.name,
        class_name=found.class_name,
        files=found.files,
        source=file,
        family="plugin",
        packed=True if found.attributes.get("packed") else None,
        thinking=thinking if isinstance(thinking := found.attributes.get("thinking"), bool) else None,
        tokenizer=str(found.attributes.get("tokenizer") or ""),
    )


def _strategy(file: str, module: str | None, base: str, found: PluginClass) -> StrategyPlugin:
    owner, remasks = f"{found.class_name} in {file}", base == "RemaskingStrategy"
    defaults = {key: value for key, value in (_INHERITED[base] | found.attributes).items() if isinstance(value, Value)}
    refuse_common_settings(owner, defaults)
    # No count rests on its words. They say which stored cells a correction can reach.
    words = _words_of(Path(file), found, distribution_names(module))
    # A library's class may select for it, and nothing is known of that one.
    selects = not words.isdisjoint({"select", "select_batch", "decode"})
    return StrategyPlugin(
        name=found.name,
        class_name=found.class_name,
        remasks=remasks,
        is_sampler=base == "Sampler",
        defaults=defaults,
        mixed_in=tuple(key for key in found.mixed_in if key in defaults),
        dial=_checked_dial(owner, found.attributes.get("dial"), defaults),
        ignores_noise=not remasks and selects and "best" not in words,
        multiplies=any(map(_OF_PRODUCTS.fullmatch, words)),
        source=file,
        module=module,
        files=found.files,
        fingerprint="",
    )


def _words_of(file: Path, found: PluginClass, installed: Collection[str]) -> set[str]:
    """Those of the class and of its local modules, without the names of variables, since any may be called `best`."""
    trees, words = [part_of(file.read_bytes(), found.class_name)], set()
    for module in local_modules(file, map(Path, found.files), installed):
        with suppress(OSError, SyntaxError, ValueError):
            trees.append(ast.parse(module.read_bytes()))
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.MatMult():
                words.add("@")
            case ast.Attribute(attr=word) | ast.alias(name=word) | ast.FunctionDef(name=word):
                words.add(word)
            case ast.keyword(arg=str(word)) | ast.ImportFrom(module=str(word)):
                words.add(word)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(word)), *_]):
                words.add(word)
    return words


def _checked_dial(owner: str, dial: object, defaults: Mapping[str, Value]) -> Dial | None:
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


def scorers_in(file: str, store: StorePaths | None) -> list[TaskPlugin | MetricPlugin]:
    """A file's tasks and metrics. A task that comes with lm-eval is given by its name."""
    if file.startswith(HARNESS):
        return [task_plugin(installed_task(file.removeprefix(HARNESS)), None, is_installed=True)]
    if is_harness_file(file):
        return [task_plugin(Path(file), store)]
    return [*_tasks_in(Path(file), store), *_metrics_in(Path(file), store)]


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
