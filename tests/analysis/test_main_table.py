"""The table that a paper leads with."""

import numpy as np
import pytest
from support.cells import answered, joined, made_up

from care_eval.analysis.main_table import MEAN, main_table
from care_eval.analysis.paired import BY_SEED

MARKS = {"gsm8k": [1, 1, 1, 0], "mbpp": [1, 0, 0, 0, 0, 0, 0, 1], "math500": [0, 1]}


def means_of(*parts):
    table = main_table(joined(*parts), BY_SEED)
    return table[table["task"] == MEAN].set_index("strategy")


def test_the_mean_weighs_tasks_alike_and_has_the_error_of_independent_items():
    mean = means_of(*(answered("none", task, marks, nfe=8 - n / 10) for n, (task, marks) in enumerate(MARKS.items())))
    variances = [np.var(marks, ddof=1) / len(marks) for marks in MARKS.values()]
    expected = [(0.75 + 0.25 + 0.5) / 3, np.sqrt(sum(variances)) / 3, 7.9]
    assert mean.loc["none", ["score", "score_se", "nfe"]].tolist() == pytest.approx(expected)


def test_a_method_that_lacks_a_task_or_missed_its_budget_there_has_no_mean():
    cells = [answered(name, task, MARKS[task]) for name in ("none", "random", "margin") for task in ("gsm8k", "mbpp")]
    further = answered("none", "math500", [0, 1]), answered("margin", "math500", [1, 1], nfe=16)
    assert means_of(*cells, *further).index.tolist() == ["none"]


@pytest.mark.parametrize(
    "other",
    [
        made_up("none", 8, 8, [8]),
        answered("none", "mbpp", [0, 35.5]),
        answered("none", "mbpp", [0, 1], model="dream-7b-base"),
        answered("none", "gsm8k", [0, 0, 1, 1]).assign(setup="another template"),
    ],
    ids=["a text", "no accuracy", "another model", "the same items"],
)
def test_what_cannot_be_averaged_has_no_mean(other):
    assert means_of(answered("none", "gsm8k", MARKS["gsm8k"]), other).empty


def test_it_has_the_budgets_and_the_step_counts_only_without_any():
    by_steps = made_up("none", 4, 4), made_up("random", 4, 5)
    assert main_table(joined(*by_steps), BY_SEED)["level"].dropna().tolist() == ["4 steps"] * 2
    table = main_table(joined(*by_steps, made_up("none", 8, 8, [8])), BY_SEED)
    assert table[["strategy", "level"]].fillna("").to_numpy().tolist() == [["none", "NFE 8"], ["human", ""]]
