"""Meeting a budget, by its strategy's dial or by the steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from care_eval.decoding.budgets import PILOT_SAMPLES, Cost, affordable_steps, count_passes, fewest_steps
from care_eval.decoding.dials import Range, search_dial, tried
from care_eval.decoding.procedures import Procedure
from care_eval.errors import UserError
from care_eval.events import log
from care_eval.models.generators import block_size_of
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import Cell
from care_eval.study.declarations.strategy import Dial
from care_eval.study.keys import item_rank
from care_eval.study.layout import StorePaths
from care_eval.study.limit import Unit
from care_eval.tasks.prompts import Prompt

#: What a search reads of a sample.
COUNTS = ("nfe", "flops", "steps_used")
#: Gives the `COUNTS` of a cell's samples for some prompts, and generates those that a store lacks.
TryOn = Callable[[Cell, Sequence[Prompt], StorePaths], list[dict[str, Any]]]
_Counts = Callable[[Cell, Sequence[Prompt]], list[dict[str, Any]]]


def search_budget(cell: Cell, prompts: Sequence[Prompt], store: StorePaths, try_on: TryOn) -> dict[str, Any]:
    """Gives what `stored_search` describes, with what the samples that were tried cost."""
    counts = partial(_counts, cell.limit.unit, store, try_on)
    if dial := cell.searched_dial:
        found = _search_dial(cell, dial, _as_drawn(cell, prompts), counts)
    else:
        pilot = _of_every_length(prompts) if cell.limit.unit == "flops" else prompts[:PILOT_SAMPLES]
        found = _search_steps(cell, pilot, counts, block_size_of(cell.prompts.model, store))
    log.info("For %s within %s, the search has found %s.", cell.strategy, cell.limit, found)
    return found


def _of_every_length(prompts: Sequence[Prompt]) -> list[Prompt]:
    """FLOPs grow with the prompt, so the pilot takes the middle one of each of its equal shares by length."""
    ranked, size = sorted(prompts, key=lambda prompt: len(prompt.prefix_ids)), min(PILOT_SAMPLES, len(prompts))
    return [ranked[(2 * place + 1) * len(ranked) // (2 * size)] for place in range(size)]


def _as_drawn(cell: Cell, prompts: Sequence[Prompt]) -> Sequence[Prompt]:
    """With more samples a search then begins on the same prompts, and as a rule ends at the setting that is stored."""
    if cell.prompts.corpus.info.whole_prompts:
        return sorted(prompts, key=lambda prompt: item_rank(prompt.prompt_id))
    return prompts


def _controlled(cell: Cell) -> Cell:
    """A twin gets the steps and the settings of what it controls for, whatever they cost it."""
    return replace(cell, strategy=replace(cell.strategy, is_twin=False), version=0)


def _counts(unit: Unit, store: StorePaths, try_on: TryOn, cell: Cell, pilot: Sequence[Prompt]) -> list[dict[str, Any]]:
    rows = try_on(cell, pilot, store)
    if any(None in (row[unit], row["steps_used"]) for row in rows):
        # An earlier release may have stored the cell without these counts.
        with TemporaryDirectory() as scratch:
            rows = try_on(cell, pilot, StorePaths(Path(scratch)))
    if rows[0][unit] is None:
        raise UserError(f"The FLOPs of {cell.prompts.model.name}'s kind of network are not counted. Give it nfe.")
    mean = fmean(row[unit] for row in rows)
    log.info("%s at %d steps: %d samples have a mean %s of %.4g.", cell.strategy, cell.steps, len(rows), unit, mean)
    return rows


def _search_dial(cell: Cell, dial: Dial, prompts: Sequence[Prompt], counts: _Counts) -> dict[str, Any]:
    unit, budget = cell.limit
    if cell.is_out_of_reach:
        return {"least": cell.fewest_passes}

    def costs(of: Cell, value: float, count: int) -> list[float]:
        return [row[unit] for row in counts(of.dialled(value), prompts[:count])]

    found = search_dial(Range(dial.low, dial.high), budget, partial(costs, _controlled(cell)), len(prompts))
    if not found.is_affordable:
        return {"least": found.cost}
    if cell.strategy.is_twin:
        found = tried(found.value, budget, partial(costs, cell), len(prompts))
    return {"dial": found.value, "counted": found.cost, "saturated": found.falls_short}


def _search_steps(cell: Cell, pilot: Sequence[Prompt], counts: _Counts, block: int) -> dict[str, Any]:
    length, procedure, by_flops = cell.prompts.generate_tokens, procedure_of(cell.strategy), cell.limit.unit == "flops"

    def measure(each: Procedure, steps: int) -> Cost:
        rows = counts((cell if each is procedure else _controlled(cell)).at(steps), pilot)
        passes, flops, used = ([row[name] for row in rows] for name in COUNTS)
        return Cost(fmean(passes), max(passes), max(used), fmean(flops) if by_flops else 0)

    on_model = measure if cell.needs_model or block else None
    if found := affordable_steps(procedure, length, cell.limit.amount, on_model, by_flops, block):
        return {"steps": found.steps, "counted_nfe": found.nfe, "saturated": found.saturated}
    limiting = replace(procedure, is_twin=False) if procedure.is_twin else procedure
    steps = fewest_steps(procedure, length, block)
    least = on_model(limiting, steps) if on_model else count_passes(limiting, length, steps)
    return {"least": least.mean_flops if by_flops else least.mean_nfe}
