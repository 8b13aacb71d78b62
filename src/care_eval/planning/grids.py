"""From one grid to its cells, and to the parts of it that get an ANOVA."""

from collections.abc import Iterator
from itertools import product, starmap
from typing import Any

from pydantic import Field

from care_eval.errors import UserError
from care_eval.planning.abilities import require_able, require_whole_canvas
from care_eval.planning.model_corrections import corrected
from care_eval.planning.registry import Registry
from care_eval.planning.sources import corpus_of, templates_of
from care_eval.study.config import Config, Grid
from care_eval.study.declarations.axis import AXES, OPTIONAL
from care_eval.study.specs import Budget, BudgetCell, Cell, Decoding, ModelSpec, PromptSet, Spec, Work
from care_eval.study.strategies import AUTOREGRESSIVE, STRATEGIES, base_name, shared_twin, strategy_info
from care_eval.study.tasks import TASKS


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
    optional: dict[str, tuple[Any, ...]] = Field(default={}, exclude_if=lambda levels: not levels)


def _is_reference(strategy: str) -> bool:
    return base_name(strategy) == AUTOREGRESSIVE


def _sets_own_pace(strategy: str) -> bool:
    return base_name(strategy) in STRATEGIES and strategy_info(strategy).own_pace


def work_of(model: ModelSpec, grid: Grid, task: str, config: Config, registry: Registry) -> list[Work]:
    """One model's cells on one task."""
    model, decodings = _decodings(model, grid, task)
    return [_cell(*pair, registry) for pair in product(_prompt_sets(model, grid, task, config, registry), decodings)]


def _cell(prompts: PromptSet, decoding: Decoding | Budget, registry: Registry) -> Work:
    if _sets_own_pace(decoding.strategy):
        if isinstance(decoding, Budget):
            raise UserError(f"{decoding.strategy} sets its own pace, and takes no nfe. Use threshold or factor.")
        decoding = decoding._replace(steps=prompts.generate_tokens)
    plugin = registry.strategies.plugin_of(decoding.strategy)
    require_able(prompts.model, decoding)
    if not prompts.corpus.info.asks:
        require_whole_canvas(prompts.model, decoding.strategy)
    if isinstance(decoding, Budget):
        return BudgetCell(prompts, decoding, plugin)
    size = int(
        registry.strategies.settings(decoding.strategy).get(
            "block", prompts.model.block_size or prompts.generate_tokens
        )
    )
    if (steps := decoding.steps) < (blocks := -(-prompts.generate_tokens // size)):
        raise UserError(f"{decoding.strategy} has {blocks} blocks, so steps must be at least that, not {steps}.")
    return Cell(prompts, decoding, plugin)


def parts_of(grid: Grid, name: str) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Steps, passes and FLOPs are three factors, so each that a grid gives has its own ANOVA: its name and levels."""
    given = {unit: levels for unit in ("steps", "nfe", "flops") if (levels := getattr(grid, unit))}
    return {unit: (name + f", by {unit}" * (unit != "steps" and len(given) > 1), given[unit]) for unit in given}


def factorials_of(
    grid: Grid, name: str, crossed: list[PromptSet], twin_names: dict[str, str]
) -> Iterator[FactorialGrid]:
    # A strategy that sets its own pace has one cell, which is at the grid's steps only if they are the length.
    paced = grid.steps == (grid.generate_tokens,)
    written = tuple(text for text in grid.strategies if not _is_reference(text) and (paced or not _sets_own_pace(text)))
    by_steps = tuple(dict.fromkeys(twin_names.get(shared_twin(text), text) for text in written))
    setups = tuple(dict.fromkeys(prompts.setup_key for prompts in crossed))
    shared: dict[str, Any] = grid.model_dump(include={"unmask_temp", "seeds"})
    shared["optional"] = grid.model_dump(include=set(OPTIONAL))
    shared["token_temp"] = tuple(dict.fromkeys(t for task in grid.tasks for t in grid.token_temps(task)))
    for unit, (label, levels) in parts_of(grid, name).items():
        budgeted, strategies = unit != "steps", by_steps if unit == "steps" else written
        replicated = len(grid.seeds) > 1 and max(len(strategies), len(levels), len(grid.unmask_temp)) > 1
        # Templates are set against each other by item, for which one seed is enough.
        if strategies and setups and (replicated or len(grid.template or ()) > 1):
            yield FactorialGrid(
                name=label, setups=setups, strategies=strategies, steps=levels, budgeted=budgeted, **shared
            )


def _decodings(model: ModelSpec, grid: Grid, task: str) -> tuple[ModelSpec, list[Decoding | Budget]]:
    """An autoregressive model has no steps or order to vary, so it gets one reference cell and not the grid."""
    if model.family == "ngram":
        raise UserError("ngram is a featurizer and writes no text. Choose a model from `care-eval list`.")
    if model.family == "markov" and TASKS[task].whole_prompts:
        raise UserError(f"markov knows 256 words, and cannot answer {task}. Choose a network, such as modernbert-base.")
    axes = grid.levels(task)
    references = [strategy for strategy in grid.strategies if _is_reference(strategy)]
    others = [strategy for strategy in grid.strategies if strategy not in references]
    if model.family == "autoregressive" or (model.family == "auto" and not others):
        own = (axes[axis.name] if axis.autoregressive else [axis.default] for axis in AXES)
        levels = product(references or [AUTOREGRESSIVE], [grid.generate_tokens], *own)
        return model.as_autoregressive(), list(starmap(Decoding, levels))
    if others:
        # Rules share a twin at equal steps, but a budget affords each of them other steps.
        by_steps = product(map(shared_twin, others), grid.steps or (), *axes.values())
        by_nfe = product(others, grid.budgets, *axes.values())
        return model, [*starmap(Decoding, by_steps), *starmap(Budget, by_nfe)]
    raise UserError(f"{model.name} is not autoregressive. Give it a strategy such as none or left_to_right.")


def _prompt_sets(model: ModelSpec, grid: Grid, task: str, config: Config, registry: Registry) -> Iterator[PromptSet]:
    corpus, sizes = corpus_of(grid, task, config, registry), grid.model_dump(include={"samples", "generate_tokens"})
    sizes["prefix_tokens"] = 0 if corpus.info.whole_prompts else grid.prefix_tokens
    for template, seed in product(templates_of(grid, task, registry), grid.seeds):
        yield corrected(PromptSet(model=model, corpus=corpus, seed=seed, template=template, **sizes), registry)
