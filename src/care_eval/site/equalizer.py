"""What each strategy affords within a budget of passes, from the counts of the runs that were made."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from care_eval.analysis.budgets import MATCHED, SATURATED, equal_nfe
from care_eval.site.entries import Entry

UNDER = "under budget"
_MOST_EVEN_STOPS = 64


class Afforded(NamedTuple):
    #: The costliest run within the budget.
    entry: str
    status: str
    #: Interpolated between that run and the next, unless a job searched this budget's steps. Never extrapolated.
    estimated_steps: int | None


class _Counted(NamedTuple):
    nfe: float
    steps: float
    entry: Entry


@dataclass(frozen=True)
class Equalizer:
    budgets: list[int]
    #: For each run, strategy and unmask_temp: its cheapest entry, and what it affords within each of the budgets.
    series: list[tuple[str, list[Afforded | None]]]


def equalize(entries: Sequence[Entry]) -> Equalizer | None:
    """None if no passes were counted."""
    series = defaultdict(list)
    for entry in entries:
        if entry.nfe is not None and entry.steps is not None:
            temperature = None if entry.trials else entry.unmask_temp
            series[entry.run, entry.strategy, temperature].append(_Counted(entry.nfe, entry.steps, entry))
    if not series:
        return None
    stops = {math.ceil(run.nfe) for runs in series.values() for run in runs}
    stops |= {int(declared["budget"]) for entry in entries for declared in entry.budgets}
    stride = 2 ** max(0, math.floor(math.log2(max(1, *stops) / _MOST_EVEN_STOPS)))
    budgets = sorted(stops | {stop for stop in range(stride, max(stops), stride) if stop > min(stops)})
    ordered = (sorted(runs, key=lambda run: (run.nfe, run.steps)) for runs in series.values())
    return Equalizer(budgets, [(runs[0].entry.id, [_afforded(runs, budget) for budget in budgets]) for runs in ordered])


def _afforded(runs: list[_Counted], budget: int) -> Afforded | None:
    for run in runs:
        for declared in run.entry.budgets:
            if declared["budget"] == budget and declared["status"] in (MATCHED, SATURATED):
                return Afforded(run.entry.id, declared["status"], None)
    within, beyond = [run for run in runs if run.nfe <= budget], [run for run in runs if run.nfe > budget]
    if not within:
        return None
    same_cost = [run for run in within if run.nfe == within[-1].nfe]
    best = same_cost[0]
    # One saturated run does not show a limit: with more steps, an order that skips some would spend more.
    at_limit = not beyond and (
        (len({run.steps for run in same_cost}) > 1 and same_cost[-1].entry.saturated)
        or any(declared["status"] == SATURATED for run in same_cost for declared in run.entry.budgets)
    )
    status = SATURATED if at_limit and best.nfe < budget else MATCHED if equal_nfe(best.nfe, budget) else UNDER
    steps = None
    if beyond and best.nfe < budget and not (best.entry.saturated or beyond[0].entry.saturated):
        share = (budget - best.nfe) / (beyond[0].nfe - best.nfe)
        steps = math.floor(best.steps + share * (beyond[0].steps - best.steps))
    return Afforded(best.entry.id, status, steps)
