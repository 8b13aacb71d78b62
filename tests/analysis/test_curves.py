"""Which cells make one curve."""

import pytest
from support.cells import joined, made_up

from care_eval.analysis.budgets import by_level
from care_eval.analysis.curves import OWN_DIAL, curves_of, fair_cost


def lines(*parts):
    found = curves_of(by_level(joined(*parts)))
    return {(each.name, *each.levels.values()): sorted(p["nfe"].mean() for p in each.points) for each in found}


def searched(name, stored, budget, nfe, **columns):
    """Each seed's search may end at another setting."""
    cells = made_up(name, 128, nfe, budgets=[budget], by_steps=False, **columns)
    found = [f"{stored}{seed}" for seed in cells["seed"]]
    return cells.assign(strategy=found, budget_dials=[[each.partition(":")[2]] for each in found])


def test_steps_and_budgets_make_one_curve_in_which_a_saturated_cell_counts_once():
    cells = made_up("none", 32, 32), made_up("none", 128, 128, [256], [256]), made_up("none", 256, 128)
    assert lines(*cells, made_up("none", 64, 64, [64], by_steps=False)) == {("none", 0): [32, 64, 128]}


def test_another_setting_or_temperature_is_another_curve():
    names = "random", "random:fraction=0.3", "random:block=8"
    cells = [made_up(name, steps, steps, unmask_temp=t) for name in names for steps in (8, 16) for t in (0, 0.5)]
    assert lines(*cells) == {(name, t): [8, 16] for name in names for t in (0, 0.5)}


def test_listed_and_searched_settings_of_a_dial_make_one_curve_and_capped_steps_another():
    found = lines(
        made_up("threshold:tau=0.5", 128, 20),
        made_up("threshold", 128, 90),
        searched("threshold", "threshold:tau=0.6", 32, 31),
        made_up("threshold:tau=0.5,block=8", 128, 25),
        made_up("threshold:tau=0.7,block=8", 256, 45),
        made_up("threshold", 16, 16),
        made_up("threshold", 24, 24),
        made_up("threshold:tau=0.7", 12, 12, [12], by_steps=False),
    )
    assert found == {
        ("threshold", 0): [20, 31, 90],
        ("threshold:block=8", 0): [25, 45],
        ("threshold with capped steps", 0): [16, 24],
        ("threshold:tau=0.7 with capped steps", 0): [12],
    }


def test_a_dial_that_is_never_turned_leaves_a_curve_along_the_steps_and_one_step_count_a_curve_along_the_dial():
    along_steps = [made_up("threshold", steps, nfe) for steps, nfe in ((16, 16), (64, 50), (128, 60))]
    assert lines(*along_steps) == {("threshold with capped steps", 0): [16, 50, 60]}
    assert lines(*along_steps, searched("threshold", "threshold:tau=0.6", 32, 31))[("threshold", 0)] == [31, 60]
    along_dial = made_up("threshold:tau=0.5", 64, 20), made_up("threshold:tau=0.7", 64, 40)
    assert lines(*along_dial) == {("threshold in 64 steps", 0): [20, 40]}


@pytest.mark.parametrize(
    ("name", "dial", "columns", "curves"),
    [("random:on=threshold,", "on.tau", {}, 1), ("mine:", "cut", {OWN_DIAL: "cut"}, 1), ("mine:", "cut", {}, 2)],
)
def test_the_dial_of_an_order_or_a_plug_in_counts_only_if_it_is_declared(name, dial, columns, curves):
    assert len(lines(*(made_up(f"{name}{dial}={x}", 128, 100 * x, **columns) for x in (0.25, 0.5)))) == curves


def test_a_tuned_curve_joins_each_budgets_winner():
    winners = [("random", 16, 0.5), ("random:fraction=0.3", 32, 0.1), ("none", 16, 0.1)]
    cells = [made_up(name, n, n, [n], by_steps=False, unmask_temp=t, trials=4) for name, n, t in winners]
    assert lines(*cells) == {("none",): [16], ("random",): [16, 32]}


@pytest.mark.parametrize(("flops", "cost"), [(3.2e9, "nfe"), (2e9, "flops"), (float("nan"), "nfe")])
def test_the_cost_is_flops_where_passes_are_uneven(flops, cost):
    assert fair_cost(joined(made_up("none", 16, 16, flops=1.6e9), made_up("wino", 32, 32, flops=flops))) == cost
