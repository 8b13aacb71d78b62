import pytest
from support.cells import joined, made_up

from care_eval.analysis.budgets import by_budget, unequal_nfe_note
from care_eval.analysis.contrasts import compute_matched_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.rankings import reversals_table
from care_eval.analysis.selection import Side, find_pairs
from care_eval.analysis.unspent import unspent_notes
from care_eval.decoding.budgets import count_passes
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy


@pytest.mark.parametrize("strategy", ["high_entropy", "running_confidence:cfg=1", "best_of:3", "none"])
def test_the_most_steps_that_fit_match_a_budget_and_a_step_or_two_fewer_do_not(strategy):
    costs = {steps: count_passes(procedure_of(parse_strategy(strategy)), 16, steps).mean_nfe for steps in range(1, 8)}
    for budget in range(int(costs[3]), int(costs[7])):
        steps = max(steps for steps, cost in costs.items() if cost <= budget)
        rows = joined(*(made_up(strategy, n, costs[n], [budget], unmask_temp=n) for n in (steps, steps - 2)))
        assert by_budget(rows)["status"].tolist() == ["matched"] * 3 + ["missed"] * 3


def test_a_two_pass_step_may_leave_more_than_a_pass_and_the_table_says_so():
    cells = joined(*(made_up(*row, [16]) for row in (("none", 16, 16), ("t2m", 9, 14.9), ("threshold", 15, 14.9))))
    table = compute_matched_table(cells, BY_SEED).set_index("strategy")
    assert table.loc[["t2m", "threshold"], "status"].tolist() == ["matched", "missed"]
    assert "unequal NFE: 16 and 14.9, since one more step would pass the budget" in table.loc["t2m", "notes"]
    assert unspent_notes(by_budget(cells)) == ["threshold spends 14.9 of a budget of 16 passes, and so misses it"]


def test_no_mean_is_rounded_to_a_match():
    assert unequal_nfe_note(14.98, 16) == "unequal NFE: 14.98 and 16"
    assert unequal_nfe_note(128, 218.7) == "unequal NFE: 128 and 219"


def test_a_budget_in_flops_is_matched_saturated_or_missed_by_the_flops():
    budget = 10**14
    rows = [("none", 16, 0.97e14, []), ("margin", 256, 0.5e14, [budget]), ("threshold", 64, 0.8e14, [])]
    cells = joined(*(made_up(name, steps, steps, [budget], stuck, flops=flops) for name, steps, flops, stuck in rows))
    table = compute_matched_table(cells, BY_SEED).set_index("strategy")
    assert table.loc[["none", "margin", "threshold"], "status"].tolist() == ["matched", "saturated", "missed"]
    assert table["gap"].dropna().index.tolist() == ["margin"]
    assert unspent_notes(by_budget(cells))[1] == "threshold spends 8e13 of a budget of 1e14 FLOPs, and so misses it"


def test_a_ranking_that_flips_between_passes_and_flops_is_listed():
    dual, budget = "none:block=32,cache=dual", 10**14
    cells = joined(
        made_up("none", 32, 32, [32], flops=6e14, mauve=[0.6, 0.61, 0.62]),
        made_up(dual, 32, 32, [32], flops=5e13, mauve=[0.5, 0.52, 0.51]),
        made_up("none", 5, 5, [budget], flops=0.98e14, mauve=[0.2, 0.21, 0.23]),
        made_up(dual, 99, 99, [budget], flops=1e14, mauve=[0.7, 0.72, 0.71]),
    ).assign(by_steps=False)
    (flip,) = reversals_table(cells, BY_SEED).to_dict("records")
    assert (flip["between"], flip["a"], flip["supported"]) == ("NFE and FLOPs", "none", True)
    assert flip["a_leads"].startswith("mauve at NFE 32 by 0.1")
    assert flip["b_leads"].startswith("mauve at 1e14 FLOPs by 0.497")


@pytest.mark.parametrize(("baseline", "noted"), [("none:block=8", True), ("none:block=8,stop_at_end=true", False)])
def test_a_stop_on_one_side_is_noted(baseline, noted):
    stopping = "margin:block=8,stop_at_end=true"
    cells = joined(made_up(baseline, 16, 16, [16]), made_up(stopping, 32, 16, [16]))
    caveats = find_pairs(cells, Side(stopping), Side(baseline))[0][0].caveats
    for notes in (" ".join(caveats), " ".join(compute_matched_table(cells, BY_SEED)["notes"])):
        assert (f"only {stopping} stops at an end token" in notes) == noted
