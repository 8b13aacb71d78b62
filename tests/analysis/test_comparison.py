import json

import pyarrow as pa
import pytest
from scipy import stats
from support.cells import joined, made_up

from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.views import setting_views
from care_eval.store.files import write_table

NONE, ENTROPY = [0.90, 0.92, 0.95], [0.60, 0.63, 0.64]
EQUAL_STEPS = joined(made_up("none", 128, 128, mauve=NONE), made_up("high_entropy", 128, 219, mauve=ENTROPY))
BUDGETS = joined(
    made_up("none", 128, 128, [128, 256], [256], mauve=NONE, ppl=[20, 21, 22]),
    made_up("high_entropy", 128, 219),
    made_up("high_entropy", 74, 127, [128], mauve=ENTROPY, ppl=[10, 11.1, 11.9]),
    made_up("high_entropy", 150, 256, [256], mauve=[0.97, 0.90, 0.96]),
)


@pytest.fixture
def compare(command, tmp_path):
    def run(cells, *arguments):
        write_table(tmp_path / "tables/cells.parquet", pa.Table.from_pandas(cells), {})
        status, output, errors = command("compare", *arguments, "--outputs", tmp_path)
        return (json.loads(output) if "--json" in arguments else output + errors) if status == 0 else (status, errors)

    return run


def test_a_verdict_at_each_budget_with_holm_over_one_metric(compare):
    rows = compare(BUDGETS, "high_entropy", "none", "--json")
    assert [row["metric"] for row in rows[::2]] == ["mauve", "ppl", "self_bleu", "distinct_3"]
    test = stats.ttest_rel(ENTROPY, NONE)
    found = [rows[0][name] for name in ("gap", "ci_low", "ci_high", "p_holm")]
    assert found == pytest.approx([-0.3, *test.confidence_interval(), 2 * test.pvalue])
    assert [row["verdict"] for row in rows[:3]] == [
        "loss",
        "inconclusive (none is saturated at 128 of 256 passes)",
        "win",
    ]
    assert (rows[0]["needed"], rows[1]["needed"] > rows[1]["needed_if_variance_exact"]) == (None, True)
    assert compare(BUDGETS, "none", "high_entropy", "--nfe", 128, "--json")[0]["verdict"] == "win"


def test_the_text_opens_with_the_conclusions_and_has_the_papers_rule_beside_the_test_and_what_was_left_out(compare):
    text = compare(BUDGETS, "high_entropy", "none", "--gap", "0.02", "ppl=1")
    assert text.startswith("trade-off   At 128 passes and unmask_temp 0, high_entropy trades MAUVE (0.62 against 0.92)")
    assert "open        At 256 passes" in text
    assert "gap (a - b)" in text
    assert "p_holm  two_se    verdict" in text
    assert "Left out for unequal NFE: 1 at equal steps, such as 219 against 128" in text


def test_unequal_nfe_is_refused_unless_allowed_and_then_stands_in_the_verdict(compare):
    status, errors = compare(EQUAL_STEPS, "high_entropy", "none")
    assert (status, "219 against 128" in errors, "--nfe" in errors) == (2, True, True)
    rows = compare(EQUAL_STEPS, "high_entropy", "none", "--allow-unequal-nfe", "--json")
    assert rows[0]["verdict"] == "loss (unequal NFE: 219 against 128)"


@pytest.mark.parametrize("temperature", ["unmask_temp", "token_temp"])
def test_unequal_temperature_likewise(compare, temperature):
    cells = joined(made_up("none", 8, 8, mauve=NONE), made_up("random", 8, 9, mauve=ENTROPY, **{temperature: 0.25}))
    assert "--allow_unequal_temp" in compare(cells, "random", "none")[1]
    verdict = compare(cells, "random", "none", "--allow_unequal_temp", "--json")[0]["verdict"]
    assert verdict.startswith(f"loss (unequal {temperature}: 0.25 against")


def test_other_steps_with_equal_nfe_are_a_match_and_identical_cells_count_once(compare):
    cells = joined(*(made_up("none", steps, 128, mauve=NONE) for steps in (128, 256)), made_up("agreement", 74, 127))
    assert [row["b_steps"] for row in compare(cells, "agreement", "none", "--metric", "mauve", "--json")] == [128]


def test_a_budget_that_was_missed_is_no_match(compare):
    cells = joined(made_up("none", 64, 64, [64]), made_up("threshold", 70, [66, 80, 75], [64]))
    row = compare(cells, "threshold", "none", "--json")[0]
    assert (row["conclusion"], row["gap"], row["outcome"]) == ("void", None, "inconclusive")
    assert "threshold missed the budget with 74 passes" in row["sentence"]


def test_models_are_never_pooled_and_best_of_is_called_colder(compare):
    cells = joined(*(made_up(name, 8, 16, model=model) for name in ("best_of:2", "random") for model in "ab"))
    rows = compare(cells, "random", "best_of:k=2", "--metric", "MAUVE", "--json")
    assert [(row["model"], row["seeds"]) for row in rows] == [("a", 3), ("b", 3)]
    assert rows[0]["verdict"] == "inconclusive (best_of:2 samples colder)"


def test_a_downstream_score_is_paired_over_items(compare):
    items = {"none": [[1, 0, 0, 1], [1, 0, 0, 0]], "random": [[1, 1, 0, 1], [1, 1, 1, 1]]}
    parts = (
        made_up(name, 8, 8, seeds=[1, 2], task="gsm8k", item_scores=rows, score=[sum(row) / 4 for row in rows])
        for name, rows in items.items()
    )
    cells = joined(*parts).assign(score_strict=lambda c: c["score"], item_score_strict=lambda c: c["item_scores"])
    (row,) = compare(cells, "random", "none", "--json")
    assert compare(cells, "random", "none", "--metric", "score_strict", "--json")[0]["p"] == row["p"]
    assert (row["metric"], row["unit"], row["df"]) == ("score", "item", 3)
    assert row["p"] == pytest.approx(stats.ttest_1samp([0, 1, 0.5, 0.5], 0).pvalue)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("high_entrpy none", "Did you mean 'high_entropy'"),
        ("none none", "Both sides are none"),
        ("none@step=4 high_entropy", "Did you mean 'steps'"),
        ("none@64 high_entropy", "no cell with steps 64. It has: 128"),
        ("none high_entropy --metric mauv", "Did you mean 'mauve'"),
        ("none high_entropy --gap 0", "--gap must be above 0"),
        ("none high_entropy --gap ppl=nan", "needs a number"),
        ("none high_entropy --model other", "Unknown model 'other'"),
    ],
)
def test_a_mistake_is_one_message(compare, arguments, message):
    status, errors = compare(BUDGETS, *arguments.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors


def test_one_seed_and_no_run(compare, command, tmp_path):
    assert "care-eval run" in command("compare", "a", "b", "--outputs", tmp_path)[2]
    assert (
        "more samples or seeds"
        in compare(BUDGETS[BUDGETS["seed"] == 42], "high_entropy", "none", "--json")[0]["sentence"]
    )


def test_steps_that_differ_between_seeds_still_make_one_comparison(compare):
    own = made_up("t2m", [13, 14, 13], [24, 24.5, 23], [24], by_steps=False, mauve=ENTROPY)
    cells = joined(made_up("none", 24, 24, [24], mauve=NONE), own)
    for sides in (("t2m", "none"), ("none@steps=24", "t2m@nfe=24"), ("t2m@nfe=24", "none@steps=24")):
        assert [row["seeds"] for row in compare(cells, *sides, "--metric", "mauve", "--json")] == [3]
    (view,) = setting_views(cells.assign(nfe_min=24, nfe_max=24, saturated=False), BY_SEED)
    assert (view.means["seeds"].tolist(), view.shortfalls) == ([3, 3], [])


def test_an_adaptive_order_that_its_steps_hurry_says_so(compare):
    cells = joined(made_up("none", 12, 12, [12]), made_up("threshold", 12, 12, [12]))
    assert "threshold has fewer steps than tokens" in compare(cells, "threshold", "none", "--json")[0]["verdict"]
