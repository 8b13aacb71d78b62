import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from support.paths import ROOT

TABLES = ROOT / "results/calibration/tables"
NUMBERS = ["df", "F", "p", "p_repeated"]


@pytest.fixture
def anova(command):
    def run(path):
        status, output, errors = command("anova", path, "--json")
        return pd.DataFrame(json.loads(output)) if status == 0 else errors

    return run


def test_a_studys_cells_give_its_own_anova_for_each_grid(anova, tmp_path):
    keys = ["grid", "effect"]
    expected = pd.read_parquet(TABLES / "anova.parquet").query("metric == 'mauve'").set_index(keys)[NUMBERS]
    found = anova(TABLES / "cells.parquet").set_index(keys)
    pd.testing.assert_frame_equal(found[NUMBERS].sort_index(), expected.sort_index(), check_index_type=False)
    assert "none spends 128 of a budget of 256 passes, and cannot" in found.loc[("matched budgets", "nfe"), "notes"]

    # A copy has lost the grids, and gets the largest.
    pd.read_parquet(TABLES / "cells.parquet").to_csv(tmp_path / "cells.csv")
    copy = anova(tmp_path / "cells.csv")
    assert copy["F"].tolist() == pytest.approx(expected.loc[["sweep", "matched budgets"], "F"].tolist())
    assert "the 144 fully crossed ones" in copy["notes"][0]
    assert "mean over seeds" in anova(TABLES / "compute_matched.parquet")


@pytest.mark.parametrize("columns", [["steps", "budget"], ["budget"], ["steps", "nfe"], ["nfe"]])
def test_a_table_of_matched_budgets_is_analysed_by_budget(anova, command, tmp_path, columns):
    rows = pd.DataFrame(product(["none", "mine"], [32, 64], range(3)), columns=["strategy", "budget", "seed"])
    own = rows["strategy"] == "mine"
    rows = rows.assign(steps=np.where(own, rows["budget"] // 2 + rows["seed"] % 2, rows["budget"]), unmask_temp=0)
    rows = rows.assign(nfe=rows["budget"] - own * rows["seed"] / 4, mauve=np.random.default_rng(0).random(12))
    path = tmp_path / "scores.csv"
    rows[["strategy", "unmask_temp", "seed", "mauve", *columns]].to_csv(path, index=False)
    found, expected = anova(path), anova_lm(ols("mauve ~ C(strategy) * C(budget)", rows).fit())
    assert found["effect"].tolist() == ["strategy", "nfe", "strategy × nfe"]
    assert found["F"].tolist() == pytest.approx(expected["F"].tolist()[:3])
    means = rows.query("budget == 64").groupby("strategy")["mauve"].mean()
    assert f"{means['none'] - means['mine']:.4f}" in command("anova", path)[1]
    rows.drop(columns=["budget", "nfe"]).to_csv(path, index=False)
    assert "add a column `budget`" in anova(path)


@pytest.mark.parametrize("spent", [{}, {"nfe": 30}, {"nfe": 30, "flops": 1e14}])
def test_budgets_in_flops_are_analysed_with_or_without_what_was_spent(anova, tmp_path, spent):
    rows = pd.DataFrame(product(["none", "mine"], [1e14, 2e14], range(3)), columns=["strategy", "budget", "seed"])
    rows.assign(unmask_temp=0, mauve=np.random.default_rng(0).random(12), **spent).to_csv(tmp_path / "scores.csv")
    found = anova(tmp_path / "scores.csv")
    assert found["effect"].tolist() == ["strategy", "flops", "strategy × flops"]
    assert ("spends 1e14 of a budget of 2e14 FLOPs" in found["notes"][0]) == ("flops" in spent)
