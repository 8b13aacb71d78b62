"""What each strategy on a board affords within any budget, by the counts of the runs that were made."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from care_eval.analysis.budgets import MATCHED, SATURATED, equal_nfe, most_equal_to
from care_eval.site.entries import Entry
from care_eval.study.limit import Limit, Unit
from care_eval.study.strategies import parse_strategy

UNDER = "under budget"
_MOST_EVEN_STOPS = 64


class Afforded(NamedTuple):
    #: The costliest run within the budget.
    entry: str
    status: str
    #: These are interpolated between that run and the next, unless the run stands at this very budget.
    estimated_steps: int | None = None


@dataclass(frozen=True)
class Equalizer:
    #: Any budget between two of them affords the runs of the lower one, with the same status.
    budgets: list[int]
    #: By the cheapest entry of each run, strategy and unmask_temp, what it affords within each of the budgets.
    series: dict[str, list[Afforded | None]]
    #: Those of the budgets at which a slider stops.
    stops: list[int]


class _Counted(NamedTuple):
    cost: float
    steps: float
    entry: Entry


def equalize(entries: Sequence[Entry], unit: Unit = "nfe") -> Equalizer | None:
    """Gives None if that unit was not counted."""
    counted = [_Counted(cost, e.steps, e) for e in entries if (cost := e.cost(unit)) is not None and e.steps]
    if not counted:
        return None
    lines = defaultdict(list)
    for run in sorted(counted, key=lambda run: (run.cost, run.steps)):
        line, temperature = run.entry.rival
        lines[run.entry.run, temperature, parse_strategy(line)].append(run)
    costs = {run.cost for run in counted}
    declared = {limit.amount for entry in entries for limit in entry.limits if limit.unit == unit}
    stops = _with_even_stops({*map(math.ceil, costs), *declared}, unit)
    # A status can change just past each of these. The page's numbers hold 15 digits.
    ends = {*costs, *map(most_equal_to, costs), *declared}
    budgets, series = sorted(stops | {math.floor(end * (1 + 1e-12)) + 1 for end in ends}), {}
    for (*place, spec), runs in lines.items():
        rivals = {other: own for (*where, other), own in lines.items() if where == place and not other.is_twin}
        controlled = [own for other, own in rivals.items() if other.twin == spec.stored]
        series[runs[0].entry.id] = [_afforded(runs, Limit(unit, budget), controlled) for budget in budgets]
    return Equalizer(budgets, series, sorted(stops))


def _with_even_stops(stops: set[int], unit: Unit) -> set[int]:
    spacing = max(1, max(stops) / _MOST_EVEN_STOPS)
    stride = 2 ** math.floor(math.log2(spacing)) if unit == "nfe" else 10 ** math.ceil(math.log10(spacing))
    return stops | {stop for stop in range(stride, max(stops), stride) if stop > min(stops)}


def _afforded(runs: list[_Counted], budget: Limit, controlled: list[list[_Counted]]) -> Afforded | None:
    """The leaderboard's entry at the budget comes first. `controlled` has the runs of what a twin controls for."""
    for run in runs:
        standing = run.entry.standings.get(str(budget))
        if standing and standing.status in (MATCHED, SATURATED):
            return Afforded(run.entry.id, standing.status)
    within, beyond = ([run for run in runs if (run.cost <= budget.amount) == fits] for fits in (True, False))
    # As in a budget's search, a twin has the steps of what it controls for, and can spend no more than they cost.
    for others in controlled:
        found = _afforded(others, budget, [])
        steps = [run.steps for run in others if found and found.status != UNDER and run.entry.id == found.entry]
        if twin := next((run for run in within if run.steps in steps), None):
            return Afforded(twin.entry.id, MATCHED if equal_nfe(twin.cost, budget.amount) else SATURATED)
    return _costliest(within, beyond, budget.amount) if within else None


def _costliest(within: list[_Counted], beyond: list[_Counted], budget: int) -> Afforded:
    same_cost = [run for run in within if run.cost == within[-1].cost]
    best, longest = same_cost[0], same_cost[-1]
    # One saturated run does not show a limit: with more steps, an order that skips some would spend more.
    # A twin skips steps all along, so its canvas is never full early, and only its cost shows the limit.
    at_limit = (
        (longest.steps > best.steps and longest.entry.saturated)
        or longest.steps >= 1.5 * best.steps
        or any(each.status == SATURATED for run in same_cost for each in run.entry.standings.values())
    )
    if at_limit and not beyond and best.cost < budget:
        return Afforded(best.entry.id, SATURATED)
    steps = None
    # Where a dial sets the cost, the steps do not.
    if beyond and best.cost < budget and not any(run.entry.saturated or run.entry.dial for run in (best, beyond[0])):
        share = (budget - best.cost) / (beyond[0].cost - best.cost)
        steps = math.floor(best.steps + share * (beyond[0].steps - best.steps))
    return Afforded(best.entry.id, MATCHED if equal_nfe(best.cost, budget) else UNDER, steps)
