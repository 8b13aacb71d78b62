"""The paired test of every two among many strategies, in a few operations on arrays."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.groups import is_per_item, item_means, items_of
from care_eval.analysis.paired import NO_SPREAD, ErrorsByDocument, paired


def all_paired(sides: Sequence[pd.DataFrame], metrics: Sequence[str], errors: ErrorsByDocument) -> pd.DataFrame:
    """The `gap`, `p` and `unit` that `paired` gives, for each `pair`, in the order of `combinations`, and `metric`."""
    first, second = np.triu_indices(len(sides), 1)
    by_document, tables = np.array(errors.may_know(sides)), []
    by_seed = pd.concat(sides, keys=range(len(sides)))[list(metrics)].astype(float).unstack()
    for metric in metrics:
        values, unit, one_by_one = by_seed[metric].reindex(range(len(sides))).to_numpy(), "seed", by_document
        if any(is_per_item(side, metric) for side in sides):
            # Items are averaged over the seeds that both have, so only sides with all seeds have one set of means.
            whole = ~np.isnan(values).any(axis=1) & [is_per_item(side, metric) for side in sides]
            values, unit = _item_means(sides, whole, metric), "item"
            whole = ~np.isnan(values).any(axis=1)
            one_by_one = by_document | ~(whole[first] & whole[second])
        gaps, p_values = _t_tests(values[first] - values[second])
        units = [unit] * len(first)
        for pair in np.flatnonzero(one_by_one):
            test = paired(sides[first[pair]], sides[second[pair]], metric, errors)[1]
            gaps[pair], p_values[pair], units[pair] = test["gap"], test["p"], test["unit"]
        columns = {"pair": range(len(first)), "metric": metric, "gap": gaps, "p": p_values, "unit": units}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).sort_values("pair", kind="stable", ignore_index=True)


def _item_means(sides: Sequence[pd.DataFrame], whole: np.ndarray, metric: str) -> np.ndarray:
    """(sides, items), with NaN for the sides that are not `whole`."""
    means = {place: item_means(sides[place][items_of(metric)]) for place in np.flatnonzero(whole).tolist()}
    values = np.full((len(sides), max(map(len, means.values()), default=1)), np.nan)
    for place, own in means.items():
        values[place] = own
    return values


def _t_tests(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean and two-sided p value, without its NaN."""
    counts = (~np.isnan(differences)).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.nansum(differences, axis=1) / counts
        errors = np.sqrt(np.nansum((differences - gaps[:, None]) ** 2, axis=1) / (counts - 1) / counts)
        p_values = 2 * special.stdtr(counts - 1, -np.abs(gaps / errors))
    return gaps, np.where(errors > NO_SPREAD * np.abs(gaps), p_values, np.nan)
