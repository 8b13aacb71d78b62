"""What a table or a figure needs of a study's grid. Each function gives what is lacking in words, or None."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from care_eval.study.cells import Cell
from care_eval.study.strategies import BASELINE, StrategySpec, baseline_among


@dataclass(frozen=True)
class Design:
    work: Sequence[Cell]
    #: The setups that get an ANOVA.
    crossed: set[str]
    tuned: bool = False
    has_recipe: bool = False
    has_own_metrics: bool = False
    timed: bool = False

    @cached_property
    def tasks(self) -> set[str]:
        return {cell.prompts.corpus.task for cell in self.work}

    @cached_property
    def text_work(self) -> list[Cell]:
        """What gets MAUVE and perplexity."""
        return [cell for cell in self.work if not cell.prompts.corpus.info.asks]

    @cached_property
    def text_cells(self) -> list[Cell]:
        return [cell for cell in self.text_work if not cell.limit.is_budget]


Requirement = Callable[[Design], str | None]


def value_sets(cells: Iterable[Cell], varying: str) -> list[set[Any]]:
    """The strategies, or the levels of one axis, of each group of cells that agree in all else."""
    groups = defaultdict(set)
    for cell in cells:
        levels = {"strategy": cell.strategy, **cell.axes}
        value = levels.pop(varying)
        groups[cell.prompts.key, cell.limit, *levels.values()].add(value)
    return list(groups.values())


def strategy_sets(cells: Iterable[Cell]) -> list[set[StrategySpec]]:
    return value_sets(cells, "strategy")


def unless(met: bool, needs: str) -> str | None:
    return None if met else needs


def _needs(what: str, is_met: Callable[[Design], object]) -> Requirement:
    return lambda design: unless(bool(is_met(design)), what)


def task(name: str) -> Requirement:
    return _needs("the task of that name", lambda design: name in design.tasks)


nothing = _needs("", lambda design: True)
text = _needs("a prefix task", lambda design: design.text_work)
named_task = _needs("a task of a plug-in or of lm-eval", lambda design: any(":" in name for name in design.tasks))
budgets = _needs("budgets of passes: give nfe", lambda design: any(cell.limit.is_budget for cell in design.work))
timing = _needs("timing: give --timing", lambda design: design.timed)
tuning = _needs("tuning: give --tune", lambda design: design.tuned)
#: A product that sets strategies side by side at one unmask_temp would drop the winners at another.
untuned = _needs("a study without tuning", lambda design: not design.tuned)
replicated_factor = _needs(
    "a grid with two or more seeds, and two or more strategies, step counts or unmask_temp values",
    lambda design: design.crossed,
)


def recipe(design: Design) -> str | None:
    return untuned(design) or unless(design.has_recipe, "a recipe")


def marks_or_own_metrics(design: Design) -> str | None:
    met = design.has_own_metrics or any(cell.prompts.corpus.info.mark for cell in design.work)
    return unless(met, "a task with answers, or a metric of a plug-in")


def several_answers(design: Design) -> str | None:
    seeds = defaultdict(set)
    for cell in (cell for cell in design.work if cell.prompts.corpus.info.results):
        seeds[cell.prompts.setup_key, cell.strategy, cell.limit, *cell.axes.values()].add(cell.prompts.seed)
    return unless(any(len(each) > 1 for each in seeds.values()), "a task with answers, and two or more seeds")


def has_baseline(cells: Iterable[Cell]) -> bool:
    return any(baseline_among(map(str, found)) and len(found) > 1 for found in strategy_sets(cells))


BESIDE_BASELINE = f"{BASELINE} and another strategy at the same steps, temperatures and seed"


def baseline(design: Design) -> str | None:
    if design.tuned:
        names = {cell.strategy.name for cell in design.work if not cell.limit.is_budget}
        return unless(BASELINE in names and len(names) > 1, f"{BASELINE} and another strategy at the same steps")
    return unless(has_baseline(cell for cell in design.work if not cell.limit.is_budget), BESIDE_BASELINE)


def baseline_and_another(design: Design) -> str | None:
    names = {cell.strategy.name for cell in design.work}
    return unless(BASELINE in names and len(names) > 1, f"{BASELINE} and another strategy")


def two_strategies(design: Design) -> str | None:
    # A downstream task has one metric, so only a budget can flip its rankings.
    found = strategy_sets([*design.text_work, *(cell for cell in design.work if cell.limit.is_budget)])
    needs = "two strategies at the same steps or nfe, and temperatures"
    return untuned(design) or unless(any(len(each) > 1 for each in found), needs)


def curve(design: Design) -> str | None:
    points = defaultdict(set)
    for cell in design.work:
        dial = cell.strategy.dial
        settings = dict(cell.strategy.written)
        turned = settings.pop(dial.setting, None) if dial else None
        rest = () if design.tuned else (*settings.items(), *cell.axes.values())
        points[cell.prompts.setup_key, cell.strategy.method, rest].add((cell.limit, turned))
    needs = "one method at two or more step counts, budgets or settings of its dial"
    return unless(any(len(each) > 1 for each in points.values()), needs)


def uneven_passes(design: Design) -> str | None:
    """Elsewhere FLOPs grow with the passes, which have their own figures."""
    has_uneven = any("cache" in cell.strategy.common or cell.strategy.info.reads_shadow for cell in design.work)
    return unless(has_uneven or any(cell.limit.unit == "flops" for cell in design.work), "flops, a cache or wino")


def sweeps_token_temp(cells: Iterable[Cell]) -> bool:
    return any(len(found) > 1 for found in value_sets(cells, "token_temp"))
