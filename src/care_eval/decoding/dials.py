"""The setting of a dial at which a strategy spends a budget.

Samples differ in cost, so a setting is tried on a few of them, and on twice as many for as long as it is in doubt.
The search depends on nothing but their costs: neither on batches, nor on what other budgets have tried.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

#: From a setting and a count to the costs of that many samples. A larger count begins with the same samples.
Costs = Callable[[float, int], Sequence[float]]

# A cell is matched within this share of its budget. A budget is a limit, so the search aims at the half below it.
_MATCHED = 0.05
_AIM = 1 - _MATCHED / 2
# In standard errors: how sure a setting must be to be taken, and to be ruled out.
_SURE_TO_TAKE, _SURE_TO_DROP = 2, 2.5
_FIRST_SAMPLES, _FEWEST_TO_TAKE = 8, 16
_MOST_GUESSES, _MOST_DIGITS, _FINEST = 14, 6, 0.005
# A guess keeps this share of the interval from either end, so that each one narrows it.
_MARGIN = 0.1


class Range(NamedTuple):
    """Ends that are an `int` allow only whole numbers."""

    low: float
    high: float


class Tried(NamedTuple):
    value: float
    cost: float
    budget: int

    @property
    def miss(self) -> float:
        return abs(self.cost / self.budget - 1)

    @property
    def is_near(self) -> bool:
        return self.is_affordable and self.miss < _MATCHED

    @property
    def is_affordable(self) -> bool:
        return self.cost <= self.budget

    @property
    def falls_short(self) -> bool:
        """Whether too much of the budget is left for it to count as matched."""
        return self.budget - self.cost > max(1, _MATCHED * self.budget)


def tried(value: float, budget: int, costs: Costs, samples: int) -> Tried:
    """The mean cost of a cell of so many `samples`, from as few as tell whether it meets the budget."""
    count = _FIRST_SAMPLES
    while count < samples:
        seen = costs(value, count)
        found = Tried(value, fmean(seen), budget)
        # What has been seen is part of the cell, so only the rest is in doubt.
        error = stdev(seen) * math.sqrt(1 / count - 1 / samples) / budget
        if found.is_near and count >= _FEWEST_TO_TAKE and found.miss + _SURE_TO_TAKE * error <= _MATCHED:
            return found
        # The spread of a few samples is itself in doubt.
        if not found.is_near and abs(found.cost / budget - _AIM) > _SURE_TO_DROP * (1 + 5 / count) * error:
            return found
        count *= 2
    return Tried(value, fmean(costs(value, samples)), budget)


def search_dial(dial: Range, budget: int, costs: Costs, samples: int) -> Tried:
    """The first setting that comes near the budget. Failing that the dearest affordable one, or else the cheapest.

    Cost may rise or fall with the dial. The search keeps one setting on each side of the budget, so it finds a
    crossing even where cost is not monotone.
    """
    trials: list[Tried] = []
    value: float | None = dial.low
    while value is not None:
        trials.append(tried(value, budget, costs, samples))
        if trials[-1].is_near:
            return trials[-1]
        value = _next_setting(dial, trials) if len(trials) < 2 + _MOST_GUESSES else None
    if affordable := [each for each in trials if each.is_affordable]:
        return max(affordable, key=lambda each: each.cost)
    return min(trials, key=lambda each: each.cost)


def _next_setting(dial: Range, trials: list[Tried]) -> float | None:
    last = trials[-1]
    if len(trials) == 1:
        return dial.high
    across = [each for each in trials if each.is_affordable != last.is_affordable]
    if not across:
        return _towards_a_turn(dial, trials)
    other = min(across, key=lambda each: abs(each.value - last.value))
    # The line through both, in the logarithm of cost. An end that stays counts half as much each time, or a bent curve
    # would be approached from one side alone.
    stayed = min(len(trials) - trials.index(other), len(trials) - 1) - 2
    near, far = (abs(math.log(max(each.cost, 1) / (_AIM * each.budget))) for each in (last, other))
    return _between(dial, last.value, other.value, near / (near + far / 2 ** max(stayed, 0)))


def _towards_a_turn(dial: Range, trials: list[Tried]) -> float | None:
    """Both ends lie on one side of the budget, but cost may turn between them. This looks beside the nearest so far."""
    best = min(trials, key=lambda each: each.miss)
    if len(trials) == 2:
        return _between(dial, dial.low, dial.high, 0.5)
    if best.value in (dial.low, dial.high) or len(trials) >= 2 + _MOST_GUESSES // 2:
        return None
    values = sorted(each.value for each in trials)
    beside = values[values.index(best.value) + (1 if len(trials) % 2 else -1)]
    return _between(dial, best.value, beside, 0.5)


def _between(dial: Range, one: float, other: float, share: float) -> float | None:
    """A short number about that `share` of the way, so that names are short and budgets meet. None if there is none."""
    is_whole = isinstance(dial.low, int)
    # A range of several powers of ten is searched by ratios.
    scale: Callable[[float], float] = math.log if 0 < 100 * dial.low <= dial.high else float
    share = min(max(share, _MARGIN), 1 - _MARGIN)
    guess = one * (other / one) ** share if scale is math.log else one + share * (other - one)
    low, high = sorted((one, other))
    if is_whole:
        return min(max(round(guess), low + 1), high - 1) if high - low > 1 else None
    # Cost that still changes over so little of the way to the nearer end has a jump there.
    if high - low < _FINEST * min(guess - dial.low, dial.high - guess):
        return None
    for digits in range(1, _MOST_DIGITS + 1):
        short = float(f"{guess:.{digits}g}")
        if low < short < high and abs(scale(short) - scale(guess)) <= (scale(high) - scale(low)) * _MARGIN / 4:
            return short
    return None
