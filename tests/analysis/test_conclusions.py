import json
import re
from itertools import product

import pandas as pd
import pytest
from support.cells import joined, made_up

from care_eval.analysis.comparison import conclusions_table, with_conclusions
from care_eval.analysis.conclusions import Terms, word_for
from care_eval.analysis.contrasts import compute_matched_table, contrasts_table
from care_eval.analysis.main_table import leaders
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument, StandardError
from care_eval.analysis.unspent import with_unmet_column
from care_eval.analysis.views import setting_views
from care_eval.api.comparing import Matchup
from care_eval.notes import note, note_columns
from care_eval.paper.numbers import numbers_text
from care_eval.protocols.prefix.tables import deterministic_table, seeds_table, stochasticity_table
from care_eval.study.declarations import declared
from care_eval.study.declarations.product import Product

SMALL = {"mauve": 0.004, "ppl": 0.1, "self_bleu": 0.0002, "distinct_3": 0.002}
COLLAPSE = {"mauve": 0.01, "ppl": 7.5, "self_bleu": 0.5, "distinct_3": 0.05}


def errors(**sizes):
    known = SMALL | sizes
    return ErrorsByDocument(
        measure=lambda sides, metric: StandardError(known.get(metric, 0.001), 749, float("nan"), 750)
    )


def cell(strategy, nfe=64, budgets=(64,), **columns):
    return made_up(strategy, 64, nfe, budgets, by_steps=not budgets, **columns)


def concluded(*parts, metric=(), allow=(False, False), **sizes):
    table = Matchup(joined(*parts), ["random", "none"], metric, {}, dict, *allow).verdicts(errors(**sizes))
    assert table["sentence"].nunique() == table["pair"].nunique()
    return table.iloc[0]


@pytest.mark.parametrize(
    ("mine", "sizes", "word", "words"),
    [
        ({"mauve": 0.7}, {}, "better", "random is better than none in MAUVE (0.70 against 0.50), and no worse"),
        ({"ppl": 30}, {}, "worse", "random is worse than none in perplexity (30 against 20)"),
        (
            {"mauve": 0.94, "ppl": 86},
            {},
            "trade-off",
            "trades perplexity (86 against 20) for MAUVE (0.94 against 0.50)",
        ),
        (COLLAPSE, {}, "trade-off", "for perplexity (7.5 against 20)"),
        # A significant win that is too small to matter.
        ({"mauve": 0.53}, {}, "equivalent", "any gap in MAUVE (0.53 against 0.50), perplexity"),
        ({"mauve": 0.53}, {"mauve": 0.03}, "open", "more samples a side would settle it"),
        ({"mauve": 0.7, "ppl": 22}, {"ppl": 3}, "open", "but may be worse in perplexity (22 against 20); about"),
        ({"mauve": 0.7, "acceptance": 0.6}, {}, "trade-off", "trades accepted texts (60% against 100%) for MAUVE"),
        ({"acceptance": 0.3}, {}, "worse", "in accepted texts (30% against 100%), at an equivalent quality"),
        ({"ppl": 10, "mauve": float("nan")}, {}, "open", "too little text, or no seed in common, for MAUVE"),
        ({"mauve": 0.7, **note_columns([note("nothing_remasked")])}, {}, "void", "since random remasked nothing"),
        ({"mauve": 0.7, "nfe": 80}, {}, "void", "since random missed the budget with 80 passes"),
    ],
)
def test_each_conclusion_with_its_sentence(mine, sizes, word, words):
    row = concluded(cell("none"), cell("random", **mine), **sizes)
    assert row["conclusion"] == word
    assert row["sentence"].startswith("At 64 passes and unmask_temp 0, ")
    assert words in row["sentence"]


def test_the_rule_is_its_own_mirror_and_never_calls_a_side_with_a_loss_better():
    # Each is a metric's gap, verdict and size, where a gap of 1 matters.
    outcomes = [(3, "win", "matters"), (0.8, "win", "unclear"), (0.2, "win", "equivalent")]
    outcomes += [(2, "inconclusive", "unclear"), (0.5, "inconclusive", "unclear"), (0.1, "inconclusive", "equivalent")]
    mirrored = {"win": "loss", "loss": "win", "better": "worse", "worse": "better"}

    def mirror(each):
        return -each[0], mirrored.get(each[1], each[1]), each[2]

    def word(found):
        tests = [dict(zip(("gap", "verdict", "size"), each, strict=True)) for each in found]
        return word_for([test | {"metric": "mauve", "smallest_gap": 1} for test in tests], Terms("a", "b", ""))

    seen = set()
    for found in product([*outcomes, *map(mirror, outcomes)], repeat=3):
        seen.add(own := word(found))
        assert word(list(map(mirror, found))) == mirrored.get(own, own)
        wins = [each for each in found if each[1] == "win" and each[2] != "equivalent"]
        harms = [each for each in found if each[0] <= -1 or (each[1] == "loss" and each[2] != "equivalent")]
        assert (own == "better") == bool(wins and not harms)
    assert seen == {"better", "worse", "trade-off", "equivalent", "open"}


def test_asking_for_one_metric_does_not_narrow_the_conclusion():
    row = concluded(cell("none"), cell("random", mauve=0.94, ppl=86), metric=["mauve"])
    assert (row["verdict"], row["conclusion"]) == ("win", "trade-off")


def test_one_correction_covers_all_four_metrics():
    # The p value is 0.02, which passes alone and not as the least of four.
    row = concluded(cell("none"), cell("random", mauve=0.6), mauve=0.043)
    assert (row["verdict"], row["conclusion"]) == ("win", "open")


def test_more_passes_are_a_loss():
    parts = cell("none", budgets=()), cell("random", 128, budgets=(), mauve=0.7)
    row = concluded(*parts, allow=(True, False))
    assert row["conclusion"] == "trade-off"
    assert "trades compute (128 passes against 64) for MAUVE" in row["sentence"]


def test_equal_passes_are_no_equal_compute_at_three_times_the_flops():
    row = concluded(cell("none", flops=1e12), cell("random", flops=3e12, mauve=0.7))
    assert row["conclusion"] == "trade-off" and "compute (3e12 FLOPs against 1e12)" in row["sentence"]


@pytest.mark.parametrize(("items", "word"), [(20, "open"), (100, "equivalent")])
def test_equal_marks_on_enough_items_are_equivalent(items, word):
    marks = {"task": "gsm8k", "score": 0.5, "item_scores": [[1.0, 0.0] * (items // 2)] * 3}
    assert concluded(cell("none", **marks), cell("random", **marks))["conclusion"] == word


@pytest.mark.parametrize("also_by_steps", [False, True])
def test_a_budget_that_cannot_be_met_is_void_and_hides_no_other_conclusion(also_by_steps):
    parts = [made_up("none", 8, 8, [8]), made_up("random", 8, 15, ppl=30)][: 1 + also_by_steps]
    unmet = {"strategy": "random", "unmask_temp": 0.0, "budget": 8, "least": 10}
    cells = joined(*parts).assign(budgets_unmet=json.dumps([unmet]))
    assert conclusions_table(cells, errors())["conclusion"].tolist() == ["void", "worse"][: 1 + also_by_steps]
    assert with_conclusions(compute_matched_table(cells, errors()), cells, errors())["conclusion"].count() == 1


def test_a_collapse_is_no_free_gain():
    cold = cell("none", token_temp=0.1, ppl=3, distinct_3=0.1)
    assert "for free" not in concluded(cell("none"), cold, cell("random", ppl=15))["sentence"]


def test_equal_texts_are_equivalent_without_a_test():
    cells = joined(cell("none", seeds=[42]), cell("random", seeds=[42])).assign(samples_hash="same")
    assert conclusions_table(cells, BY_SEED)["conclusion"].tolist() == ["equivalent"]


@pytest.mark.parametrize(
    ("other", "free_at", "words"),
    [
        (
            {"unmask_temp": 0.5, "mauve": 0.69},
            "unmask_temp 0.5",
            "but the baseline gets MAUVE 0.69 for free, at unmask_temp",
        ),
        (
            {"token_temp": 0.85, "mauve": 0.75},
            "token_temp 0.85",
            "but the baseline gets MAUVE 0.75 for free, at token_temp",
        ),
        (
            {"token_temp": 0.85, "ppl": 12},
            "token_temp 0.85",
            "against the baseline at token_temp 0.85 it is a trade-off",
        ),
        ({"unmask_temp": 0.5, "mauve": 0.55}, None, "that holds against the baseline's best temperature too"),
        ({"unmask_temp": 0.5, **COLLAPSE}, None, "that holds against the baseline's best temperature too"),
    ],
)
def test_a_gain_that_the_baseline_gets_at_another_temperature_is_named(other, free_at, words):
    row = concluded(cell("none"), cell("none", **other), cell("random", mauve=0.7))
    assert (row["conclusion"], row["free_at"] if pd.notna(row["free_at"]) else None) == ("better", free_at)
    assert words in row["sentence"]


def test_another_temperature_counts_only_at_the_same_compute():
    row = concluded(cell("none"), cell("none", 128, [128], unmask_temp=0.5, mauve=0.9), cell("random", mauve=0.7))
    assert row["sentence"].endswith("by a gap that matters.")


def test_a_conclusion_across_two_laws_of_noise_says_so():
    table = conclusions_table(joined(cell("none"), cell("random"), cell("remdm_cap")), errors())
    assert table["sentence"].str.contains("laws of noise").tolist() == [False, True]


def test_every_table_has_the_studys_conclusions():
    parts = [made_up("none", 64, 64, [64]), made_up("random", 63, 64, [64], by_steps=False, mauve=0.7)]
    cells = joined(*parts, made_up("random", 64, 65, ppl=30), made_up("agreement", 64, 110, mauve=0.7))
    table = conclusions_table(cells, errors())
    assert table[["strategy", "level", "conclusion"]].to_numpy().tolist() == [
        ["random", "NFE 64", "better"],
        ["random", "64 steps", "worse"],
        ["agreement", "64 steps", "trade-off"],
    ]
    matched = with_conclusions(compute_matched_table(cells, errors()), cells, errors())
    assert matched["conclusion"].fillna("").tolist() == ["", "better", ""]
    contrasts = with_conclusions(contrasts_table(cells, errors()), cells, errors())
    assert contrasts["conclusion"].tolist() == ["worse", "trade-off"] * 4


def bold(*parts):
    cells = joined(*parts)
    table = deterministic_table(cells, errors())
    marks = leaders(table, cells, errors())
    return {(table["strategy"][place], metric) for metric in marks for place in marks.index[marks[metric]]}


def test_bold_needs_a_conclusion_at_equal_compute_and_never_rewards_a_collapse():
    good, plain = made_up("random_order", 64, 64, mauve=0.9), made_up("random", 63, 64)
    collapse = made_up("none", 64, 64, **COLLAPSE)
    assert bold(good, plain, collapse) == {("random_order", name) for name in ("mauve", "self_bleu", "distinct_3")}
    assert bold(good, collapse) == bold(plain, made_up("none", 64, 64)) == set()
    assert bold(made_up("agreement", 64, 110, mauve=0.9), made_up("none", 64, 64)) == set()
    assert ("none", "ppl") not in bold(collapse, made_up("random", 64, 64, **COLLAPSE | {"ppl": 9}))


def test_a_mean_has_one_standard_error_in_tables_views_and_macros():
    cells = joined(made_up("none", 64, 64, [64], mauve=[0.5, 0.6, 0.7]), made_up("random", 63, 64, [64]))
    cells = cells.assign(nfe_min=64, nfe_max=64, saturated=False, samples_file=cells["samples_hash"])
    known = errors(mauve=0.011)
    tables = [make(cells, known) for make in (deterministic_table, stochasticity_table, compute_matched_table)]
    (view,) = setting_views(cells, known)
    found = [table.query("strategy == 'none'")["mauve_se"].item() for table in (*tables, view.means, view.levels)]
    assert {*found, *seeds_table(cells, known).query("strategy == 'none'")["se"]} == {0.011}
    assert set(re.findall(r"none/\S*mauve_se\}\{(.*)\}", numbers_text(cells, [], known, {}))) == {r"\ensuremath{0.011}"}


def test_a_benchmarks_error_is_by_item_though_its_seeds_agree():
    items = [1.0, 0.0] * 50
    cells = made_up("none", 8, 8, [8], task="gsm8k", score=0.5, item_scores=[items] * 3)
    assert compute_matched_table(cells, BY_SEED)["score_se"].item() == pytest.approx((0.25 / 99) ** 0.5)


def test_the_heading_of_every_gap_says_which_side_is_subtracted():
    for table in declared(Product):
        columns = {name.rstrip("?") for name in f"{table.shown.values} {table.shown.more} {table.shown.listed}".split()}
        gaps = {name for name in columns if "gap" in name.split("_") or name == "difference"}
        assert gaps <= table.shown.signs.keys(), table.name


def test_a_budget_that_cannot_be_met_is_void_in_a_study_without_the_baseline():
    cells = cell("threshold")
    unmet = cells.iloc[0].to_dict() | {"strategy": "wino", "budget": 64, "least": 70}
    cells = with_unmet_column(cells, [unmet])
    table = with_conclusions(compute_matched_table(cells, BY_SEED), cells, BY_SEED).set_index("strategy")
    assert table["conclusion"].dropna().to_dict() == {"wino": "void"}
