"""Means over seeds. Every table, figure, macro and page takes a mean's standard error from here."""

from collections.abc import Sequence
from typing import NamedTuple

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
    unit, values = "seed", cells[metric].astype(float).dropna()
    if is_per_item(cells, metric):
        unit, values = "item", pd.Series(item_means(cells[items_of(metric)]))
    mean, se, df = float(values.mean()), float(values.sem()), float(len(values) - 1)
    by_document = _is_tabulated(metric) and "samples_hash" in cells
    if by_document and (error := errors.of([cells.set_index("seed") if "seed" in cells else cells], metric)):
        unit, se, df = "document", error.se, error.df
    return Estimate(mean, se, mean - interval_reach(se, df), mean + interval_reach(se, df), unit)


def _is_tabulated(metric: str) -> bool:
    """A study's table of errors has only these. Any other's error would depend on whether the store is at hand."""
    return metric_named(metric).verdicts or metric == "acceptance"


def mean_and_error(cells: pd.DataFrame, metrics: Sequence[str], errors: ErrorsByDocument) -> dict[str, float]:
    """Each metric's mean and its `_se`."""
    found = {}
    for metric in metrics:
        found[metric], found[f"{metric}_se"], *_ = estimate(cells, metric, errors)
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
    for place, (_, own) in enumerate(read.groupby(groups.ngroup())):
        for name in finer:
            by_seed.iloc[place, metrics.index(name)] = estimate(own, name, errors).se
    columns = {name + suffix: table[name] for name in metrics for suffix, table in (("", means), ("_se", by_seed))}
    return pd.DataFrame({"seeds": groups.size(), **columns}).reset_index()
