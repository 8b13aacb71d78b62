import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support.cells import joined, made_up
from support.studies import Study

import care_eval
from care_eval.analysis.comparison import comparison_table
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument, StandardError
from care_eval.analysis.selection import Side, find_pairs
from care_eval.api.comparing import Matchup
from care_eval.site.boards import measured_boards
from care_eval.site.sources import study_source
from care_eval.stages.report.tabulate import derive_table


def verdict(metric, mine, theirs, se=None, joint_gap=np.nan, seeds=(42,)):
    sides = {"random": mine, "none": theirs}
    cells = joined(*(made_up(name, 8, 8, seeds=seeds, **{metric: value}) for name, value in sides.items()))
    by_document = ErrorsByDocument(
        measure=lambda sides, _: StandardError(se * (1 if sides[1:] else 2**-0.5), 249, -joint_gap, 250)
    )
    return comparison_table(
        find_pairs(cells, Side("random"), Side("none"))[0], cells, by_document if se else BY_SEED, [metric]
    ).iloc[0]


@pytest.mark.parametrize(
    ("gap", "se", "outcome", "size"),
    [
        (0.1, 0.01, "win", "matters"),
        (0.01, 0.002, "win", "equivalent"),
        (0.0, 0.01, "inconclusive", "equivalent"),
        (-0.06, 0.01, "loss", "unclear"),
        (0.03, 0.02, "inconclusive", "unclear"),
    ],
)
def test_a_verdict_says_whether_the_gap_matters_and_more_samples_settle_what_is_open(gap, se, outcome, size):
    row = verdict("mauve", 0.5 + gap, 0.5, se)
    assert (row["outcome"], row["size"], row["unit"]) == (outcome, size, "document")
    assert (row["more_samples"] > 0) == (size == "unclear")
    if size == "unclear":
        # If the gap holds, the interval then leaves out zero or 0.05 four times in five.
        smaller = se * (250 / (250 + row["more_samples"])) ** 0.5
        distance = abs(gap) - 0.05 * (outcome == "loss")
        assert distance / smaller == pytest.approx(1.96 + 0.84, rel=0.07)


def test_five_seeds_are_never_told_to_run_five():
    rng, advised = np.random.default_rng(0), 0
    for _ in range(60):
        row = verdict("mauve", list(0.52 + rng.normal(0, 0.025, 5)), 0.5, seeds=range(5))
        assert not min(row["needed"], row["needed_if_variance_exact"]) <= 5
        assert pd.notna(row["needed"]) == (row["size"] == "unclear")
        advised += row["needed"] > 5
    assert advised > 10


@pytest.mark.parametrize(("mine", "theirs", "away"), [(8.5, 19.0, True), (21.0, 60.0, False), (19.0, 8.5, True)])
def test_a_win_in_perplexity_says_if_it_moves_away_from_the_human_value(mine, theirs, away):
    row = verdict("ppl", mine, theirs, 0.5)
    assert (row["human"], row["outcome"]) == (20, "win" if mine < theirs else "loss")
    assert row["away_from_human"] == away


def test_a_verdict_holds_for_both_the_published_gap_and_the_joint_one():
    row = verdict("mauve", 0.574, 0.5, 0.004, joint_gap=0.032)
    ends = np.array([0.032, 0.074]) + [0.004, np.hypot(0.004, 0.042 / 4)] * stats.t.ppf([0.025, 0.95], 249)
    assert list(row[["gap", "joint_gap", "ci_low", "ci_high"]]) == pytest.approx([0.074, 0.032, *ends])
    assert (row["outcome"], row["size"], pd.isna(row["more_samples"])) == ("win", "unclear", True)
    for mine, joint_gap in ((0.501, 0.08), (0.6, 0.001), (0.6, -0.08)):
        assert verdict("mauve", mine, 0.5, 0.01, joint_gap)["outcome"] == "inconclusive"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One seed."""
    strategies = ["none", "random_order", "high_entropy:fraction=0.3", "random", "random:fraction=0.3"]
    study = Study(tmp_path_factory.mktemp("out"), strategies=strategies, steps=None, nfe=[12], samples=40).score()
    for table in ("by_document", "compute_matched"):
        derive_table(study.layout, study.record, table)
    return study.layout.outputs


def test_one_method_meets_several_baselines_under_one_correction(folder, command, tmp_path):
    arguments = "compare", "high_entropy", "none", "random_order", "random:fraction=0.15", "--outputs", folder
    rows = pd.DataFrame(json.loads(command(*arguments, "--json")[1]))
    assert ({*rows["a"]}, {*rows["unit"]}, {*rows["units"]}) == ({"high_entropy:fraction=0.3"}, {"document"}, {40})
    for _, same in rows.groupby("metric"):
        assert list(same["b"]) == ["none", "random_order", "random"]
        assert list(same["p_holm"]) == pytest.approx(multipletests(same["p"], method="holm")[1])
    text = command(*arguments, "--latex", tmp_path / "table.tex")[1]
    assert "by 40 documents" in text
    assert f"{rows['b_mean'][1]:.3f}" in text
    assert "Random order" in (tmp_path / "table.tex").read_text().partition(r"\midrule")[2]
    by_seed = json.loads(command(*arguments, "--unit", "seed", "--json")[1])
    assert {(row["unit"], row["p"]) for row in by_seed} == {("seed", None)}


def test_a_methods_name_finds_all_of_its_settings_and_a_setting_is_never_replaced():
    cells = joined(*(made_up(name, 8, 8) for name in ("none", "mine:a=1", "mine:a=2", "random:fraction=0.5,on=margin")))

    def found(*names):
        return Matchup(cells, names, ["ppl"]).verdicts(BY_SEED)[["a", "b"]].to_numpy().tolist()

    assert found("random", "none") == found("random:on=margin", "none") == [["random:fraction=0.5,on=margin", "none"]]
    assert found("mine", "none") == [["mine:a=1", "none"], ["mine:a=2", "none"]]
    assert found("mine", "mine:a=2") == [["mine:a=1", "mine:a=2"]]
    assert found("none", "mine:a=2", "mine") == [["none", "mine:a=2"], ["none", "mine:a=1"]]
    with pytest.raises(care_eval.UserError, match="Unknown strategy"):
        found("random:fraction=0.15", "none")


def test_the_tables_the_site_and_compare_agree_with_and_without_the_store(folder, tmp_path):
    def compared(where, a, b):
        return care_eval.load(where).compare(a, b, metric=["mauve", "ppl"])[["gap", "joint_gap", "se", "p"]]

    tables, stored = (shutil.copytree(folder, tmp_path / name) for name in ("tables", "stored"))
    shutil.rmtree(tables / "store")
    (stored / "tables/by_document.parquet").unlink()
    expected = compared(stored, "none", "random")
    pd.testing.assert_frame_equal(compared(tables, "none", "random"), expected)
    pd.testing.assert_frame_equal(compared(stored, "random", "none") * [-1, -1, 1, 1], expected)
    matched = pd.read_parquet(folder / "tables/compute_matched.parquet").set_index("strategy").loc["random"]
    assert list(matched[list(expected)]) == list(expected.iloc[0])
    source = study_source(tables)
    (board,) = measured_boards({"": source.cells}, {"": source.errors})
    entry = next(entry for entry in board.entries if entry.strategy == "random")
    (test,) = (each.tests["mauve"] for each in entry.standings.values() if each.limit.is_budget)
    assert (test["se"], test["unit"]) == (matched["se"], "document")
    assert entry.metrics["ppl"].low < entry.metrics["ppl"].mean < entry.metrics["ppl"].high
    (tables / "tables/by_document.parquet").unlink()
    assert {*care_eval.load(tables).compare("none", "random")["unit"]} == {"seed"}


def test_the_distance_from_the_human_perplexity_is_a_metric(folder):
    study = care_eval.load(folder)
    row = study.compare("random_order", "none", metric="ppl_distance").iloc[0]
    cell = study.cells.set_index("strategy").loc["none"]
    assert row["b_mean"] == pytest.approx(np.log(cell["ppl_human"] / cell["ppl"]))
    assert (row["outcome"], study.compare("random_order", "none", metric="ppl")["outcome"].item()) == ("win", "loss")
