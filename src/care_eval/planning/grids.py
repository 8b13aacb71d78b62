"""From one grid to its cells, and to the parts of it that get an ANOVA."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.abilities import require_able, require_whole_canvas
from care_eval.planning.model_corrections import corrected
from care_eval.planning.registry import Registry
from care_eval.study.cells import Cell
from care_eval.study.config import Config, Grid
from care_eval.study.declarations.axis import AXES, OPTIONAL
from care_eval.study.fields import Spec, unless_set
from care_eval.study.fingerprints import absolute
from care_eval.study.limit import UNITS, Limit
from care_eval.study.specs import Corpus, ModelSpec, PromptSet
from care_eval.study.strategies import AUTOREGRESSIVE, StrategySpec
from care_eval.study.tasks import TASKS
from care_eval.study.templates import DEFAULT, Template

_NO_ADAPTER = "has no published weights: give the folder of an adapter that you trained (docs/models.md)"


class FactorialGrid(Spec):
    """A fully crossed part of a study: what one ANOVA is run on."""

    name: str
    setups: tuple[str, ...]
    strategies: tuple[str, ...]
    steps: tuple[int, ...]
    #: Whether `steps` holds budgets.
    budgeted: bool = False
    unmask_temp: tuple[float, ...]
    token_temp: tuple[float, ...]
    seeds: tuple[int, ...]
    #: The levels of the optional axes that are off their defaults.
    optional: dict[str, tuple[Any, ...]] = unless_set({})

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """The values that its cells have, by the columns of the cells table."""
        axes = {name: (default,) for name, default in OPTIONAL.items()} | self.optional
        axes |= {"unmask_temp": self.unmask_temp, "token_temp": self.token_temp}
        return {"setup": self.setups, "strategy": self.strategies, "steps": self.steps, "seed": self.seeds, **axes}


def left_out(grid: Grid, registry: Registry) -> dict[str, str]:
    """The models and tasks that a grid goes on without, each with its reason."""
    models = map(registry.resolve, grid.models)
    reasons = {model.name: _NO_ADAPTER for model in models if model.soft_masking and model.adapter is None}
    return reasons | {task: reason for task in grid.tasks if (reason := TASKS[task].obstacle(grid.data))}


def cells_in(grid: Grid, config: Config, registry: Registry) -> list[Cell]:
    strategies, lacking = list(dict.fromkeys(map(registry.plugins.strategy, grid.strategies))), left_out(grid, registry)
    models = (model for model in map(registry.resolve, grid.models) if model.name not in lacking)
    runs = product(models, (task for task in grid.tasks if task not in lacking))
    return [cell for model, task in runs for cell in _cells_of(model, grid, task, strategies, config, registry)]


def _cells_of(
    model: ModelSpec, grid: Grid, task: str, written: list[StrategySpec], config: Config, registry: Registry
) -> list[Cell]:
    """One model's cells on one task. An autoregressive model has no steps or order to vary, and gets one reference."""
    if model.family == "ngram":
        raise UserError("ngram is a featurizer and writes no text. Choose a model from `care-eval list`.")
    if model.is_chain and TASKS[task].whole_prompts:
        raise UserError(f"markov knows 256 words, and cannot answer {task}. Choose a network, such as modernbert-base.")
    strategies = [strategy for strategy in written if strategy.name != AUTOREGRESSIVE]
    limits, levels = grid.limits, grid.levels(task)
    if model.family == "autoregressive" or (model.family == "auto" and not strategies):
        model, limits = model.as_autoregressive(), [Limit("steps", grid.generate_tokens)]
        strategies = [each for each in written if each.name == AUTOREGRESSIVE] or [StrategySpec(AUTOREGRESSIVE)]
        levels |= {axis.name: (axis.default,) for axis in AXES if not axis.autoregressive}
    elif not strategies:
        raise UserError(f"{model.name} is not autoregressive. Give it a strategy such as none or left_to_right.")
    axes = [dict(zip(levels, each, strict=True)) for each in product(*levels.values())]
    runs = sorted(product(strategies, limits, axes), key=lambda run: run[1].is_budget)
    templates = _templates_of(grid, task, registry)
    corpus = _corpus_of(grid, task, templates, config, registry)
    sizes = grid.model_dump(include={"samples", "generate_tokens"})
    sizes["prefix_tokens"] = 0 if corpus.info.whole_prompts else grid.prefix_tokens
    sets = (
        corrected(PromptSet(model=model, corpus=corpus, seed=seed, template=template, **sizes), registry)
        for template, seed in product(templates, grid.seeds)
    )
    return [_cell(prompts, *run) for prompts in sets for run in runs]


def _cell(prompts: PromptSet, strategy: StrategySpec, limit: Limit, axes: dict[str, Any]) -> Cell:
    if limit.is_budget and (dial := strategy.open_dial):
        # A range that its setting does not allow is refused here, and not by a job.
        for end in (dial.low, dial.high):
            _ = strategy.with_dial(end).settings
    elif strategy.info.own_pace:
        if limit.is_budget:
            raise UserError(f"{strategy} sets its own pace, and takes no nfe. Leave that setting to the budget.")
        limit = Limit("steps", prompts.generate_tokens)
    require_able(prompts.model, strategy, limit.unit)
    if not prompts.corpus.info.asks:
        require_whole_canvas(prompts.model, strategy)
    if limit.is_budget:
        # Rules share a twin at equal steps, but a budget affords each of them other steps.
        return Cell(prompts, strategy, limit, axes)
    cell = Cell(prompts, strategy.at_steps, limit, axes)
    if cell.steps < cell.blocks:
        raise UserError(f"{strategy} has {cell.blocks} blocks, so steps must be at least that, not {cell.steps}.")
    return cell


def parts_of(grid: Grid, name: str) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Steps, passes and FLOPs are three factors, so each that a grid gives has its own ANOVA: its name and levels."""
    given = {unit: amounts for unit in UNITS if (amounts := getattr(grid, unit))}
    return {
        unit: (name if unit == "steps" or len(given) == 1 else f"{name}, by {unit}", amounts)
        for unit, amounts in given.items()
    }


def factorials_of(
    grid: Grid, name: str, work: list[Cell], twin_names: dict[str, str], registry: Registry
) -> Iterator[FactorialGrid]:
    # A strategy that sets its own pace has one cell, which is at the grid's steps only if they are the length.
    paced = grid.steps == (grid.generate_tokens,)
    written = map(registry.plugins.strategy, grid.strategies)
    strategies = [each for each in written if each.name != AUTOREGRESSIVE and (paced or not each.info.own_pace)]
    crossed = [cell.prompts for cell in work if cell.prompts.model.family != "autoregressive"]
    setups = tuple(dict.fromkeys(prompts.setup_key for prompts in crossed))
    shared: dict[str, Any] = grid.model_dump(include={"unmask_temp", "seeds"})
    shared["optional"] = grid.model_dump(include=set(OPTIONAL))
    shared["token_temp"] = tuple(dict.fromkeys(t for each in crossed for t in grid.token_temps(each.corpus.task)))
    for unit, (label, amounts) in parts_of(grid, name).items():
        budgeted = unit != "steps"
        texts = (
            each.text if budgeted else twin_names.get(each.at_steps.text, each.at_steps.text) for each in strategies
        )
        names = tuple(dict.fromkeys(texts))
        factors = (names, amounts, grid.unmask_temp, *shared["optional"].values())
        replicated = len(grid.seeds) > 1 and max(map(len, factors)) > 1
        # Templates are set against each other by item, for which one seed is enough.
        if names and setups and (replicated or len(grid.template or ()) > 1):
            yield FactorialGrid(name=label, setups=setups, strategies=names, steps=amounts, budgeted=budgeted, **shared)


def _corpus_of(grid: Grid, task: str, templates: list[Template | None], config: Config, registry: Registry) -> Corpus:
    def local(given: str) -> tuple[str, str]:
        if absolute(given) not in registry.fingerprints and not Path(absolute(given)).is_file():
            raise UserError(f"The data file {given} does not exist or is no file. Check the path.")
        return absolute(given), registry.fingerprint(absolute(given))

    info, plugin = TASKS[task], registry.plugins.task(task)
    data = plugin.data if plugin and grid.data is None else grid.data
    fields: dict[str, Any] = info.corpus(data, registry) | ({"plugin": plugin.prompts} if plugin else {})
    if data is None:
        if not (info.files or info.installed or info.fetches_data):
            raise UserError(f"{task} has no data of its own. Give a local file with --data.")
        fields["revision"] = config.corpus_revisions.get(task, info.revision)
    elif "data" not in fields:
        fields["data"], fields["fingerprint"] = local(data)
    draws = any(each and each.shots and not each.examples for each in templates)
    if grid.shots is not None and (info.has_shots or draws):
        fields["shots"], fields["shots_fingerprint"] = local(grid.shots)
    elif grid.shots is not None and grid.template and not any(TASKS[each].has_shots for each in grid.tasks):
        raise UserError(f"No template takes worked examples from {grid.shots}. Give one `shots` and no `examples`.")
    return Corpus(task=task, **fields)


def _templates_of(grid: Grid, task: str, registry: Registry) -> list[Template | None]:
    """None stands for a task's own way of asking."""
    own = TASKS[task].template or DEFAULT
    return [registry.template(own if given == DEFAULT else given) for given in grid.template or [DEFAULT]]
