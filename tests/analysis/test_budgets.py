import pytest
from support.cells import joined, made_up

from care_eval.analysis.budgets import by_budget, unequal_nfe_note, unspent_notes
from care_eval.analysis.matched import compute_matched_table
from care_eval.decoding.budgets import count_passes
from care_eval.strategies.methods import method_of


@pytest.mark.parametrize("strategy", ["high_entropy", "running_confidence:cfg=1", "best_of:3", "none"])
def test_the_most_steps_that_fit_match_a_budget_and_a_step_or_two_fewer_do_not(strategy):
    costs = {steps: count_passes(method_of(strategy), 16, steps).mean_nfe for steps in range(1, 8)}
    for budget in range(int(costs[3]), int(costs[7])):
        steps = max(steps for steps, cost in costs.items() if cost <= budget)
        rows = joined(*(made_up(strategy, n, costs[n], [budget], unmask_temp=n) for n in (steps, steps - 2)))
        assert by_budget(rows)["status"].tolist() == ["matched"] * 3 + ["missed"] * 3


def test_a_two_pass_step_may_leave_more_than_a_pass_and_the_table_says_so():
    cells = joined(*(made_up(*row, [16]) for row in (("none", 16, 16), ("t2m", 9, 14.9), ("threshold", 15, 14.9))))
    table = compute_matched_table(cells).set_index("strategy")
    assert table.loc[["t2m", "threshold"], "status"].tolist() == ["matched", "missed"]
    assert "unequal NFE: 16 and 14.9, since one more step would pass the budget" in table.loc["t2m", "notes"]
    assert unspent_notes(by_budget(cells)) == ["threshold spends 14.9 passes of the budget 16: missed"]


def test_no_mean_is_rounded_to_a_match():
    assert unequal_nfe_note(14.98, 16) == "unequal NFE: 14.98 and 16"
    assert unequal_nfe_note(128, 218.7) == "unequal NFE: 128 and 219"
