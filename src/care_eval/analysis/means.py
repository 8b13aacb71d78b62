"""Means over seeds. Every table, figure, macro and page takes a mean's standard error from here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from care_eval.analysis.groups import FACTORS, SETTING, is_per_item, item_means, items_of
from care_eval.analysis.paired import ErrorsByDocument, interval_reach
from care_eval.study.declarations.metric import metric_named


class Estimate(NamedTuple):
    mean: float
    se: float
    #: The ends of its 95% t interval.
    low: float
    high: float
    #: What the error is over, as in a test: `document`, `item` or `seed`.
    unit: str


def estimate(cells: pd.DataFrame, metric: str, errors: ErrorsByDocument) -> Estimate:
    """The cells are one strategy's at one level, with a row for each seed."""
    return _estimates(cells, [metric], errors)[metric]


def _estimates(cells: pd.DataFrame, metrics: Sequence[str], errors: ErrorsByDocument) -> dict[str, Estimate]:
    tabulated = list(filter(_is_tabulated, metrics)) if "samples_hash" in cells else []
    by_document = errors.of_each([cells.set_index("seed") if "seed" in cells else cells], tabulated)
    found = {}
    for metric in metrics:
        unit, values = "seed", cells[metric].to_numpy(float, na_value=np.nan)
        if is_per_item(cells, metric):
            unit, values = "item", item_means(cells[items_of(metric)])
        values = values[~np.isnan(values)]
        mean, se, df = float(values.mean()) if len(values) else math.nan, math.nan, float(len(values) - 1)
        if error := by_document.get(metric):
            unit, se, df = "document", error.se, error.df
        elif df > 0:
            se = float(values.std(ddof=1)) / math.sqrt(len(values))
        reach = interval_reach(se, df)
        found[metric] = Estimate(mean, se, mean - reach, mean + reach, unit)
    return found


def _is_tabulated(metric: str) -> bool:
    """A study's table of errors has only these. Any other's error would depend on whether the store is at hand."""
    return metric_named(metric).verdicts or metric == "acceptance"


def mean_and_error(cells: pd.DataFrame, metrics: Sequence[str], errors: ErrorsByDocument) -> dict[str, float]:
    """Each metric's mean and its `_se`."""
    found = {}
    for metric, each in _estimates(cells, metrics, errors).items():
        found[metric], found[f"{metric}_se"] = each.mean, each.se
    return found


def seed_means(cells: pd.DataFrame, metrics: Sequence[str], errors: ErrorsByDocument) -> pd.DataFrame:
    """A row per setting and factor levels: the number of `seeds`, and each metric's mean and its `_se`."""
    metrics, keys = list(dict.fromkeys(metrics)), [name for name in (*SETTING, *FACTORS) if name in cells]
    groups = cells.groupby(keys, sort=False, dropna=False)
    means, by_seed = groups[metrics].mean(), groups[metrics].sem()
    # Only these can have an error over documents or items, and the others are quicker to do at once.
    finer = [name for name in metrics if _is_tabulated(name) or items_of(name) in cells]
    finer = [name for name in finer if cells[name].notna().any()]
    read = cells.filter([*keys, "seed", "samples_file", "samples_hash", *finer, *map(items_of, finer)])
    found = [_estimates(own, finer, errors) for _, own in read.set_index("seed").groupby(groups.ngroup().to_numpy())]
    by_seed = by_seed.assign(**{name: [each[name].se for each in found] for name in finer})
    columns = {name + suffix: table[name] for name in metrics for suffix, table in (("", means), ("_se", by_seed))}
    return pd.DataFrame({"seeds": groups.size(), **columns}).reset_index()
