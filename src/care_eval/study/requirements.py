"""What a table or a figure needs of a study's grid. Each function gives the reason why it is lacking, or None."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from care_eval.protocols.parallelbench.names import PARTS
from care_eval.study.specs import BudgetCell, Cell, Work
from care_eval.study.strategies import (
    AUTOREGRESSIVE,
    BASELINE,
    PROTOCOL_RULES,
    base_name,
    is_twin,
    parse_strategy,
    twin_of,
    without_remasking,
)


@dataclass(frozen=True)
class Design:
    work: Sequence[Work]
    #: The setups that get an ANOVA.
    crossed: set[str]

    @cached_property
    def text_work(self) -> list[Work]:
        """What gets MAUVE and perplexity."""
        return [cell for cell in self.work if cell.prompts.corpus.info.kind == "prefix"]

    @cached_property
    def text_cells(self) -> list[Cell]:
        return [cell for cell in self.text_work if isinstance(cell, Cell)]


Requirement = Callable[[Design], str | None]


def _sets(cells: Iterable[Work], varying: int) -> list[set[Hashable]]:
    """The values of one field of `decoding`, among cells that agree in all else."""
    groups: dict[object, set[Hashable]] = defaultdict(set)
    for cell in cells:
        rest = (*cell.decoding[:varying], *cell.decoding[varying + 1 :])
        groups[cell.prompts.key, type(cell), rest].add(cell.decoding[varying])
    return list(groups.values())


def _strategy_sets(cells: Iterable[Work]) -> list[set[str]]:
    return [set(map(str, found)) for found in _sets(cells, 0)]


def _unless(met: bool, needs: str) -> str | None:
    return None if met else f"needs {needs}"


def nothing(design: Design) -> None:
    return None


def text(design: Design) -> str | None:
    return _unless(bool(design.text_work), "a prefix task")


def reported(design: Design) -> str | None:
    met = design.text_work or any(cell.prompts.corpus.task in ("humaneval", "gsm8k") for cell in design.work)
    return _unless(bool(met), "a task that the paper reports on")


def replicated_factor(design: Design) -> str | None:
    needs = "a grid with two or more seeds, and two or more strategies, step counts or unmask_temp values"
    return _unless(bool(design.crossed), needs)


def text_factor(design: Design) -> str | None:
    met = any(cell.prompts.setup_key in design.crossed for cell in design.text_work)
    return replicated_factor(design) or _unless(met, "an ANOVA of a prefix task")


def task(name: str) -> Requirement:
    return lambda design: _unless(
        any(cell.prompts.corpus.task == name for cell in design.work), "the task of that name"
    )


def _has_baseline(cells: Iterable[Work]) -> bool:
    return any(BASELINE in found and len(found) > 1 for found in _strategy_sets(cells))


_BASELINE = f"{BASELINE} and another strategy at the same steps, temperatures and seed"


def baseline(design: Design) -> str | None:
    return _unless(_has_baseline(cell for cell in design.work if isinstance(cell, Cell)), _BASELINE)


def text_baseline(design: Design) -> str | None:
    return text(design) or _unless(_has_baseline(design.text_cells), _BASELINE)


def two_strategies(design: Design) -> str | None:
    # A downstream task has one metric, so only a budget can flip its rankings.
    found = _strategy_sets([*design.text_work, *(cell for cell in design.work if isinstance(cell, BudgetCell))])
    return _unless(any(len(each) > 1 for each in found), "two strategies at the same steps or nfe, and temperatures")


def two_temperatures(design: Design) -> str | None:
    met = any(len(found) > 1 for found in _sets(design.text_work, 2))
    return text(design) or _unless(met, "one strategy and step count at two or more unmask_temp values")


def budgets(design: Design) -> str | None:
    return _unless(any(isinstance(cell, BudgetCell) for cell in design.work), "budgets of passes: give nfe")


def no_order_noise(design: Design) -> str | None:
    return text(design) or _unless(any(c.decoding.unmask_temp == 0 for c in design.text_work), "cells at unmask_temp 0")


def two_fractions(design: Design) -> str | None:
    def varies(strategies: set[str]) -> bool:
        rules = [name for name in strategies if base_name(name) in PROTOCOL_RULES and not is_twin(name)]
        fractions = {(base_name(name), parse_strategy(name)[1]["fraction"]) for name in rules}
        return len(fractions) > len({rule for rule, _ in fractions})

    needs = "one remasking strategy at two fractions, as in high_entropy and high_entropy:fraction=0.05"
    return _unless(any(map(varies, _strategy_sets(design.text_cells))), needs)


def twins(design: Design) -> str | None:
    found = _strategy_sets(design.text_cells)
    met = any({twin_of(name), without_remasking(name)} <= each for each in found for name in each if not is_twin(name))
    needs = f"a remasking strategy, its twin and {BASELINE} (for ReMDM, ancestral) at the same steps and settings"
    return _unless(met, needs)


def canvases(design: Design) -> str | None:
    met = any(base_name(cell.decoding.strategy) != AUTOREGRESSIVE for cell in design.text_work)
    return _unless(met, "a diffusion model on a prefix task")


def known_truth(design: Design) -> str | None:
    return _unless(any(cell.prompts.model.family == "markov" for cell in design.work), "the model markov")


def sweeps_token_temp(cells: Iterable[Work]) -> bool:
    return any(len(found) > 1 for found in _sets(cells, 3))


def frontier(design: Design) -> str | None:
    return _unless(sweeps_token_temp(design.text_work), "a prefix task at two or more token_temp values")


def parallelbench(design: Design) -> str | None:
    return _unless(any(cell.prompts.corpus.task in PARTS for cell in design.work), "a task of ParallelBench")
