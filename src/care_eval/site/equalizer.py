"""What each strategy affords within a budget of passes or FLOPs, from the counts of the runs that were made."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from care_eval.analysis.budgets import MATCHED, SATURATED, equal_nfe, most_equal_to
from care_eval.site.entries import Entry
from care_eval.store.format1 import stored_budget
from care_eval.study.strategies import parse_strategy

UNDER = "under budget"
_MOST_EVEN_STOPS = 64


class Afforded(NamedTuple):
    #: The costliest run within the budget.
    entry: str
    status: str
    #: Interpolated between that run and the next, unless a job searched this budget's steps. Never extrapolated.
    estimated_steps: int | None


class _Counted(NamedTuple):
    cost: float
    steps: float
    entry: Entry


@dataclass(frozen=True)
class Equalizer:
    #: Any budget between two of them affords the runs of the lower one, with the same status.
    budgets: list[int]
    #: For each run, strategy and unmask_temp: its cheapest entry, and what it affords within each of the budgets.
    series: list[tuple[str, list[Afforded | None]]]
    #: Those of the budgets at which a slider stops.
    stops: list[int] = field(default_factory=list)


def equalize(entries: Sequence[Entry], unit: str = "nfe") -> Equalizer | None:
    """None if that unit, `nfe` or `flops`, was not counted."""
    rivals: dict[tuple[str, float | None], dict[str, list[_Counted]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if (cost := getattr(entry, unit)) is not None and entry.steps is not None:
            # Tuning chooses a method's settings and temperature anew for each budget.
            temperature, name = (
                (None, parse_strategy(entry.strategy).method) if entry.trials else (entry.unmask_temp, entry.strategy)
            )
            rivals[entry.run, temperature][name].append(_Counted(cost, entry.steps, entry))
    if not rivals:
        return None
    costs = {run.cost for group in rivals.values() for runs in group.values() for run in runs}
    declared = {
        int(each["budget"]) for entry in entries for each in entry.budgets if stored_budget(each["budget"]).unit == unit
    }
    stops = _with_even_stops({*map(math.ceil, costs), *declared}, unit)
    # A status can change just past each of these. The page's numbers hold 15 digits.
    ends = {*costs, *map(most_equal_to, costs), *declared}
    budgets = sorted(stops | {math.floor(end * (1 + 1e-12)) + 1 for end in ends})
    return Equalizer(budgets, [each for group in rivals.values() for each in _series(group, budgets)], sorted(stops))


def _with_even_stops(stops: set[int], unit: str) -> set[int]:
    spacing = max(1, max(stops) / _MOST_EVEN_STOPS)
    stride = 2 ** math.floor(math.log2(spacing)) if unit == "nfe" else 10 ** math.ceil(math.log10(spacing))
    return stops | {stop for stop in range(stride, max(stops), stride) if stop > min(stops)}


def _series(rivals: dict[str, list[_Counted]], budgets: list[int]) -> Iterator[tuple[str, list[Afforded | None]]]:
    ordered = {name: sorted(runs, key=lambda run: (run.cost, run.steps)) for name, runs in rivals.items()}
    for name, runs in ordered.items():
        controlled = [
            own
            for other, own in ordered.items()
            if not parse_strategy(other).is_twin and parse_strategy(other).twin.text == parse_strategy(name).stored.text
        ]
        yield (
            runs[0].entry.id,
            [_searched(runs, b) or _beside(controlled, runs, b) or _afforded(runs, b) for b in budgets],
        )


def _searched(runs: list[_Counted], budget: int) -> Afforded | None:
    """The run whose steps a job found for just this budget."""
    for run in runs:
        for declared in run.entry.budgets:
            if declared["budget"] == budget and declared["status"] in (MATCHED, SATURATED):
                return Afforded(run.entry.id, declared["status"], None)
    return None


def _beside(controlled: list[list[_Counted]], twins: list[_Counted], budget: int) -> Afforded | None:
    """As in a budget's search, a twin has the steps of what it controls for, and can spend no more than they cost."""
    for runs in controlled:
        found = _searched(runs, budget) or _afforded(runs, budget)
        steps = [run.steps for run in runs if found and found.status != UNDER and run.entry.id == found.entry]
        if twin := next((run for run in twins if run.steps in steps and run.cost <= budget), None):
            return Afforded(twin.entry.id, MATCHED if equal_nfe(twin.cost, budget) else SATURATED, None)
    return None


def _afforded(runs: list[_Counted], budget: int) -> Afforded | None:
    within, beyond = [run for run in runs if run.cost <= budget], [run for run in runs if run.cost > budget]
    if not within:
        return None
    same_cost = [run for run in within if run.cost == within[-1].cost]
    best, longest = same_cost[0], same_cost[-1]
    # One saturated run does not show a limit: with more steps, an order that skips some would spend more.
    # A twin skips steps all along, so its canvas is never full early, and only its cost shows the limit.
    at_limit = not beyond and (
        (longest.steps > best.steps and longest.entry.saturated)
        or longest.steps >= 1.5 * best.steps
        or any(declared["status"] == SATURATED for run in same_cost for declared in run.entry.budgets)
    )
    status = SATURATED if at_limit and best.cost < budget else MATCHED if equal_nfe(best.cost, budget) else UNDER
    steps = None
    if beyond and best.cost < budget and not (best.entry.saturated or beyond[0].entry.saturated):
        share = (budget - best.cost) / (beyond[0].cost - best.cost)
        steps = math.floor(best.steps + share * (beyond[0].steps - best.steps))
    return Afforded(best.entry.id, status, steps)
