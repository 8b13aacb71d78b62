"""The search of a dial, on costs whose means are known."""

from statistics import fmean

import numpy as np
import pytest

from care_eval.decoding.dials import Range, search_dial

SHARE, WIDE = Range(0.0, 1.0), Range(0.0001, 10000.0)
CURVES = {
    "rising": (SHARE, lambda x: 8 + 248 * x),
    "falling": (SHARE, lambda x: 256 / (1 + 31 * x)),
    "steep at its end": (SHARE, lambda x: 8 + 248 * (1 - (1 - x) ** 0.2)),
    "wavy": (SHARE, lambda x: 8 + 248 * x + 30 * np.sin(12 * np.pi * x) * np.sqrt(x)),
    "over powers of ten": (WIDE, lambda x: 8 + 248 / (1 + x**0.7)),
    "dearest in the middle": (SHARE, lambda x: 8 + 992 * x * (1 - x)),
    "cheapest off the middle": (SHARE, lambda x: 8 + 600 * (x - 0.35) ** 2),
}


class Cell:
    """Its samples differ in cost by `spread`: half of that is the prompt's, and half is drawn anew at each setting."""

    def __init__(self, curve, samples=1000, spread=0.0, seed=0):
        self.curve, self.samples, self.spread, self.seed, self.generated = curve, samples, spread, seed, {}

    def costs(self, value, count):
        self.generated[value] = max(self.generated.get(value, 0), count)
        draws = (np.random.default_rng([self.seed, key]).normal(size=self.samples) for key in (0, 1 + hash(value)))
        return (self.curve(value) * np.exp(self.spread * sum(draws) / 2**0.5))[:count].tolist()


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("budget", [16, 32, 64, 128])
def test_it_meets_the_budget_whichever_way_cost_goes(name, budget):
    dial, curve = CURVES[name]
    cell = Cell(curve)
    found = search_dial(dial, budget, cell.costs, cell.samples)
    assert 0.95 * budget < curve(found.value) <= budget
    assert len(cell.generated) <= 12 and max(cell.generated.values()) == 16


def test_samples_that_differ_by_a_third_seldom_mislead_it():
    missed = 0
    for seed in range(20):
        cell = Cell(CURVES["steep at its end"][1], samples=500, spread=0.3, seed=seed)
        found = search_dial(SHARE, 48, cell.costs, cell.samples)
        missed += abs(fmean(cell.costs(found.value, cell.samples)) / 48 - 1) > 0.05
    assert missed <= 1


@pytest.mark.parametrize(
    ("dial", "curve", "budget", "expected"),
    [
        (*CURVES["rising"], 4, (0, False, False)),
        (*CURVES["falling"], 4, (1, False, False)),
        (*CURVES["rising"], 300, (1, True, True)),
        (Range(1, 32), lambda k: 32 / k, 14, (3, True, True)),
        (Range(1, 32), lambda k: 32 / k, 8, (4, True, False)),
    ],
    ids=["too small", "too small, falling", "too large", "between whole numbers", "a whole number"],
)
def test_it_tells_a_budget_that_no_setting_meets(dial, curve, budget, expected):
    found = search_dial(dial, budget, Cell(curve).costs, 1000)
    assert (found.value, found.is_affordable, found.falls_short) == expected


def test_it_ends_on_the_cheap_side_of_a_jump():
    cell = Cell(lambda x: 10 if x < 1 / 3 else 100)
    found = search_dial(SHARE, 50, cell.costs, cell.samples)
    assert (found.cost, found.falls_short) == (10, True) and len(cell.generated) <= 16
