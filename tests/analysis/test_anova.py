import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm
from support.paths import real_data

from care_eval.analysis.anova import anova_table

# F, p, partial eta squared and eta squared, from Shah, Chakraborty and Gupta's per-seed values.
PUBLISHED = {
    "unmask_temp": (157.16, 0, 0.908, 0.586),
    "strategy": (64.71, 0, 0.802, 0.241),
    "steps": (3.19, 0.093, 0.166, 0.012),
    "strategy × unmask_temp": (14.10, 0.002, 0.468, 0.053),
    "strategy × steps": (4.89, 0.042, 0.234, 0.018),
    "unmask_temp × steps": (5.37, 0.034, 0.251, 0.020),
    "strategy × unmask_temp × steps": (2.83, 0.112, 0.150, 0.011),
}


def grid(strategies=("none", "b", "c"), steps=(8, 16), temperatures=(0, 0.1, 0.5), seeds=4, seed=0):
    cells = pd.DataFrame(product(strategies, steps, temperatures, range(seeds)))
    cells.columns = ["strategy", "steps", "unmask_temp", "seed"]
    return cells.assign(mauve=np.random.default_rng(seed).random(len(cells)))


def test_the_papers_table_and_headline_contrast(command):
    status, output, _ = command("anova", real_data("care/three_seed_mauve.csv"), "--json")
    rows = {row["effect"]: row for row in json.loads(output)}
    assert status == 0
    assert set(rows) == set(PUBLISHED)
    for effect, expected in PUBLISHED.items():
        row = rows[effect]
        assert (round(row["F"], 2), *(round(row[name], 3) for name in ("p", "partial_eta2", "eta2"))) == expected
        assert (row["df"], row["df_residual"]) == (1, 16)

    text = command("anova", real_data("care/three_seed_mauve.csv"))[1]
    headline = next(line.split() for line in text.splitlines() if line.split()[1:4] == ["high_entropy", "256", "0.25"])
    assert headline[6:12] == ["0.2963", "0.0420", "seed", "7.06", "2", "0.0195"]


def test_a_table_by_hand(command, tmp_path):
    # Two seeds lie 0.01 to either side of each mean, so the residual is 16 * 0.01**2 over 8 degrees of freedom.
    cells = grid(("none", "b"), temperatures=(0, 0.5), seeds=2)
    b, warm, noise = cells["strategy"] == "b", cells["unmask_temp"] > 0, 0.02 * cells["seed"] - 0.01
    cells.assign(mauve=0.5 + 0.04 * b + 0.1 * warm + 0.02 * (b & warm) + noise).to_csv(tmp_path / "a.csv", index=False)
    status, output, _ = command("anova", tmp_path / "a.csv", "--json")
    rows = {row["effect"]: row for row in json.loads(output)}
    assert (status, set(rows)) == (0, set(PUBLISHED))
    squares = {"strategy": 4 * 0.05**2, "unmask_temp": 4 * 0.11**2, "strategy × unmask_temp": 0.02**2}
    for effect, row in rows.items():
        own, residual = squares.get(effect, 0), 16 * 0.01**2
        f, eta2 = own / (residual / 8), own / (sum(squares.values()) + residual)
        found = [row[name] for name in ("F", "p", "partial_eta2", "eta2", "df", "df_residual")]
        assert found == pytest.approx([f, stats.f.sf(f, 1, 8), own / (own + residual), eta2, 1, 8], abs=1e-6)


def test_repeated_measures_equal_statsmodels_in_any_row_order():
    cells = grid().sample(frac=1, random_state=0)
    table = anova_table(cells).set_index("effect")
    expected = AnovaRM(cells, "mauve", "seed", ["strategy", "unmask_temp", "steps"]).fit().anova_table
    assert len(expected) == len(table) == 7
    for effect, row in expected.iterrows():
        assert table.loc[effect.replace(":", " × "), "F_repeated"] == pytest.approx(row["F Value"])
    assert table.loc["steps", "p_repeated"] == pytest.approx(expected.loc["steps", "Pr > F"])


@pytest.mark.parametrize(
    "levels",
    [
        {"strategies": "abcdefg"},
        {"strategies": "ab", "temperatures": (0, 0.1, 0.2, 0.5)},
        {"strategies": "abc", "steps": [8]},
        {"strategies": "abc", "steps": [8], "temperatures": [0]},
    ],
)
def test_unbalanced_cells_have_the_type_two_table_of_statsmodels(levels):
    cells = grid(**levels)
    cells = cells[(cells["seed"] == 0) | (np.random.default_rng(1).random(len(cells)) < 0.6)]
    cells = cells.sample(frac=1, random_state=0)
    factors = [f"C({name}, Sum)" for name in ("strategy", "unmask_temp", "steps") if cells[name].nunique() > 1]
    expected = anova_lm(ols(f"mauve ~ {' * '.join(factors)}", cells).fit(), typ=2)
    expected.index = expected.index.str.replace(r"C\(|, Sum\)", "", regex=True).str.replace(":", " × ")
    table, residual = anova_table(cells).set_index("effect"), expected.loc["Residual"]
    expected = expected.loc[table.index]
    assert table[["df", "F", "p"]].to_numpy() == pytest.approx(expected[["df", "F", "PR(>F)"]].to_numpy(), rel=1e-9)
    assert set(table["df_residual"]) == {residual["df"]}
    shares = expected["sum_sq"] / (expected["sum_sq"] + residual["sum_sq"])
    assert table["partial_eta2"].tolist() == pytest.approx(shares.tolist(), rel=1e-9)
    total = cells["mauve"].var(ddof=0) * len(cells)
    assert (table["eta2"] * total).tolist() == pytest.approx(expected["sum_sq"].tolist(), rel=1e-9)


def test_one_factor_against_scipy_and_the_textbook_epsilon():
    cells = grid(strategies="abcd", steps=[8], temperatures=[0], seeds=6)
    (row,) = anova_table(cells).to_dict("records")
    wide = cells.pivot(index="seed", columns="strategy", values="mauve").to_numpy()
    assert (row["F"], row["p"]) == pytest.approx(tuple(stats.f_oneway(*wide.T)))
    s = np.cov(wide.T)
    epsilon = (4 * (s.diagonal().mean() - s.mean())) ** 2
    epsilon /= 3 * ((s**2).sum() - 8 * (s.mean(axis=0) ** 2).sum() + 16 * s.mean() ** 2)
    assert row["epsilon"] == pytest.approx(epsilon)
    assert row["p_repeated"] == pytest.approx(stats.f.sf(row["F_repeated"], 3 * epsilon, 15 * epsilon))


def test_models_are_never_pooled():
    both = pd.concat([grid(seed=1).assign(model="a"), grid(seed=2).assign(model="b")])
    table = anova_table(both)
    assert table.loc[table["model"] == "b", "F"].tolist() == pytest.approx(anova_table(grid(seed=2))["F"].tolist())


def test_a_missing_value_is_noted_and_its_seed_leaves_the_repeated_measures():
    cells = grid()
    cells.loc[3, "mauve"] = np.nan
    table = anova_table(cells)
    assert table["p_repeated"].tolist() == pytest.approx(anova_table(cells[cells["seed"] < 3])["p_repeated"].tolist())
    assert table["notes"].str.contains("type II.*3 of 4 seeds").all()


@pytest.mark.parametrize("values", [lambda cells: 0.7, lambda cells: cells["steps"] * 0.1])
def test_no_variance_gives_no_f_and_a_reason(command, tmp_path, values):
    grid().assign(mauve=values).to_csv(tmp_path / "scores.csv")
    rows = json.loads(command("anova", tmp_path / "scores.csv", "--json")[1])
    assert {(row["F"], row["p"], row["p_repeated"]) for row in rows} == {(None, None, None)}
    assert "no error variance" in rows[0]["notes"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (grid(seeds=1), "one seed per cell"),
        (grid().iloc[4:], "strategy none, unmask_temp 0.0, steps 8 has no value"),
        (grid().drop(columns="seed"), "no field 'seed'"),
        (pd.concat([grid(), grid().head(1)]), "line 74 repeats the cell"),
        (pd.concat([grid().assign(n=9), grid().head(1).assign(n=8)]), "line 74 repeats the cell"),
        (grid().assign(mauve="high"), "line 2: mauve must be a finite number"),
        (grid().assign(mauve=None), "no cell has a value"),
        (grid().head(0), "has no rows"),
    ],
)
def test_a_table_that_allows_no_anova_is_refused(command, tmp_path, cells, message):
    cells.to_csv(tmp_path / "scores.csv", index=False)
    status, output, errors = command("anova", tmp_path / "scores.csv", "--json")
    assert (status, output) == (2, "")
    assert message in errors


def test_spellings_of_a_temperature_are_one_level(command, tmp_path):
    cells = grid()
    spelt = [f"{value:.{1 + row % 3}f}" for row, value in enumerate(cells["unmask_temp"])]
    cells.assign(unmask_temp=spelt).rename(columns={"mauve": "My Score"}).to_csv(tmp_path / "scores.csv")
    rows = json.loads(command("anova", tmp_path / "scores.csv", "--metric", "my_score", "--json")[1])
    assert [row["F"] for row in rows] == pytest.approx(anova_table(cells)["F"].tolist())
