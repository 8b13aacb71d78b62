import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from support.paths import real_data

from care_eval.analysis.cells import pareto_front
from care_eval.analysis.contrasts import contrasts_table
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.verdicts import holm


def cells_of(metric="mauve", **strategies):
    rows = [(name, 8, 0.0, seed, value) for name, values in strategies.items() for seed, value in enumerate(values)]
    return pd.DataFrame(rows, columns=["strategy", "steps", "unmask_temp", "seed", metric])


def test_the_papers_headline_gap_does_not_survive_holms_correction():
    table = contrasts_table(pd.read_csv(real_data("care/three_seed_mauve.csv")), BY_SEED, ["mauve"])
    row = table.set_index(["steps", "unmask_temp"]).loc[256, 0.25]
    found = round(row["gap"], 4), round(row["se"], 5), round(row["t"], 3), row["df"], round(row["p"], 4)
    assert found == (0.2963, 0.04195, 7.063, 2, 0.0195)
    assert (row["p_holm"], row["verdict"]) == (pytest.approx(4 * row["p"]), "inconclusive")


def test_a_gap_by_hand_that_does_not_survive_holms_correction():
    # Gaps of 0.2, 0.3 and 0.4 give t = 3 * sqrt(3). With two degrees of freedom, p = 1 - t / sqrt(t**2 + 2).
    clear, unclear = (cells_of(none=[0.7, 0.8, 0.9], b=b) for b in ([0.5, 0.5, 0.5], [0.8, 0.7, 0.85]))
    cells = pd.concat([clear, *(unclear.assign(steps=steps) for steps in (16, 32, 64))], ignore_index=True)
    row, p = contrasts_table(cells, BY_SEED, ["mauve"]).set_index("steps").loc[8], 1 - (27 / 29) ** 0.5
    found = [row[name] for name in ("gap", "se", "t", "df", "p", "p_holm")]
    assert found == pytest.approx([0.3, 0.1 / 3**0.5, 27**0.5, 2, p, 4 * p])
    assert p < 0.05 and row["verdict"] == "inconclusive"


def test_pairs_go_by_seed_and_holm_is_stepwise():
    none, a, b = [0.5, 0.7, 0.9, 0.6], [0.4, 0.61, 0.79, 0.5], [0.55, 0.72, 0.99, 0.6]
    table = contrasts_table(cells_of(none=none, a=a, b=b).sample(frac=1, random_state=1), BY_SEED, ["mauve"])
    p = [stats.ttest_rel(none, other).pvalue for other in (a, b)]
    assert table["p"].tolist() == pytest.approx(p)
    assert table["p_holm"].tolist() == pytest.approx([2 * p[0], p[1]])
    assert table["verdict"].tolist() == ["loss", "inconclusive"]
    assert table.loc[0, "ci_low"] == pytest.approx(stats.ttest_rel(none, a).confidence_interval().low)


@pytest.mark.parametrize(("metric", "verdict"), [("mauve", "win"), ("ppl", "loss"), ("entropy", "higher")])
def test_the_verdict_knows_which_way_is_better(metric, verdict):
    table = contrasts_table(cells_of(metric, none=[1, 2, 3], other=[2, 3.01, 3.99]), BY_SEED, [metric])
    assert table["verdict"].tolist() == [verdict]


@pytest.mark.parametrize("other", [[0.3], [0.4, 0.5, 0.6], [0.3, 0.4, 0.5], [np.nan] * 3])
def test_no_verdict_without_a_variance(other):
    (row,) = contrasts_table(cells_of(none=[0.3, 0.4, 0.5], other=other), BY_SEED, ["mauve"]).to_dict("records")
    assert np.isnan(row["p"])
    assert row["verdict"] == "inconclusive"
    assert row["notes"].startswith("no test")


def test_the_papers_rule_stands_beside_the_verdict_and_does_not_decide_it():
    (row,) = contrasts_table(cells_of(none=[0.5, 0.5, 0.5], other=[0.4, 0.3, 0.2]), BY_SEED, ["mauve"]).to_dict(
        "records"
    )
    assert (round(row["t"], 2), row["two_se"], row["verdict"]) == (3.46, "differs", "inconclusive")


def test_the_pareto_front():
    means = pd.DataFrame({"ppl": [10, 20, 20, 30, 5, 10], "mauve": [0.5, 0.9, 0.8, 0.9, np.nan, 0.5]})
    assert pareto_front(means).tolist() == [True, True, False, False, False, True]


def test_holms_correction_is_that_of_statsmodels():
    p = pd.Series(np.random.default_rng(0).choice([0.001, 0.004, 0.02, 0.3, np.nan], 12), index=[5, 3] * 6)
    assert holm(p).dropna().tolist() == multipletests(p.dropna(), method="holm")[1].tolist()
    assert holm(p).isna().equals(p.isna())
