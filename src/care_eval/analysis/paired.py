"""Paired tests: what is paired, the t test, Holm's correction and the verdict."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.groups import higher_is_better, is_per_item, item_means, items_of
from care_eval.study.protocol import ALPHA

GAP_COLUMNS = ("gap", "se", "ci_low", "ci_high", "p")


def paired_test(differences: np.ndarray, unit: str = "seed") -> dict[str, Any]:
    """The mean difference with its standard error, 95% interval and two-sided t test."""
    count = len(differences)
    result: dict[str, Any] = dict.fromkeys(("gap", "se", "ci_low", "ci_high", "t", "df", "p"), math.nan)
    if count:
        result["gap"] = float(differences.mean())
    if count < 2:
        return result | {"notes": f"no test: it needs two {unit}s with both values"}
    gap, se, df = result["gap"], float(differences.std(ddof=1)) / math.sqrt(count), count - 1
    if se <= 1e-12 * abs(gap):
        return result | {"se": 0.0, "notes": f"no test: the gap is the same for every {unit}"}
    reach = _reach(se, df)
    numbers = {"se": se, "ci_low": gap - reach, "ci_high": gap + reach, "t": gap / se, "df": df}
    few = count == 2 and unit == "seed"
    p = 2 * special.stdtr(df, -abs(gap / se))
    return result | numbers | {"p": p, "notes": "2 seeds, where the protocol asks for three" if few else ""}


def mean_with_interval(cells: pd.DataFrame, metric: str) -> tuple[float, float, float, float]:
    """The mean, its standard error and the ends of its 95% t interval: over seeds or, for a downstream score, items."""
    per_item = is_per_item(cells, metric)
    values = pd.Series(item_means(cells[items_of(metric)])) if per_item else cells[metric].astype(float).dropna()
    mean, se = float(values.mean()), float(values.sem())
    reach = _reach(se, len(values) - 1)
    return mean, se, mean - reach, mean + reach


def _reach(se: float, df: int) -> float:
    return float(se * special.stdtrit(df, 1 - ALPHA / 2))


def paired(first: pd.DataFrame, second: pd.DataFrame, metric: str) -> tuple[pd.Index, dict[str, Any]]:
    """The seeds that both sides have, and the test of `first` minus `second`. Both are indexed by seed.

    For a downstream score the unit is the item: all seeds get the same items, so seeds say nothing of others.
    """
    differences = (first[metric].astype(float) - second[metric].astype(float)).dropna()
    seeds = differences.index
    if is_per_item(first, metric) and len(seeds):
        one, other = (item_means(side.loc[seeds, items_of(metric)]) for side in (first, second))
        return seeds, {"seeds": len(seeds), "unit": "item", **paired_test(one - other, "item")}
    return seeds, {"seeds": len(seeds), "unit": "seed", **paired_test(differences.to_numpy())}


def holm(p_values: pd.Series) -> pd.Series:
    """Over the values that are there. statsmodels' gives the same, after a second of imports."""
    tested = p_values.reset_index(drop=True).dropna().astype(float).sort_values()
    corrected = (tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1)
    return pd.Series(corrected.reindex(range(len(p_values))).to_numpy(), p_values.index)


def verdicts(lead: pd.Series, p_holm: pd.Series, metric: str) -> pd.Series:
    """Of the side that is `lead` above the other."""
    above, below = {True: ("win", "loss"), False: ("loss", "win"), None: ("higher", "lower")}[higher_is_better(metric)]
    return pd.Series(np.where(p_holm <= ALPHA, np.where(lead > 0, above, below), "inconclusive"), lead.index)


def two_se_rule(table: pd.DataFrame) -> pd.Series:
    """What the paper's rule would say. With three seeds it finds a difference in about one null case of five."""
    return pd.Series(np.where((table["se"] > 0) & (table["gap"].abs() >= 2 * table["se"]), "differs", "-"), table.index)
