"""What each item or seed adds to the error of every point of two curves."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from care_eval.analysis.curve_readings import Points
from care_eval.analysis.groups import is_per_item, item_means, items_of


class Sampled(NamedTuple):
    #: The points as they were scored and, where that changes them, with as many texts each.
    versions: list[Points]
    unit: str
    units: int
    #: The samples behind a point.
    samples: int
    notes: str = ""

    def split(self, count: int) -> list[tuple[Points, Points]]:
        """Each version as two curves, of which the first has `count` points."""
        parts = slice(count), slice(count, None)
        a, b = ([Points(*(field[part] for field in points)) for points in self.versions] for part in parts)
        return list(zip(a, b, strict=True))


#: It takes points that have the same seeds, the cost and the metric.
Sample = Callable[[Sequence[pd.DataFrame], str, str], Sampled]


def contributions(values: np.ndarray) -> np.ndarray:
    """What each value along the last axis adds to the standard error of their mean."""
    count = values.shape[-1]
    # Equal values must give zeros, and not the rounding of their mean.
    values = values - values[..., :1]
    return np.asarray((values - values.mean(axis=-1, keepdims=True)) / math.sqrt(count * max(1, count - 1)))


def by_seed_of(points: Sequence[pd.DataFrame], column: str) -> np.ndarray:
    return np.array([point[column].to_numpy(float) for point in points])


def by_item_or_seed(
    points: Sequence[pd.DataFrame], cost: str, metric: str, item_costs: np.ndarray | None = None
) -> Sampled:
    """From the cells table alone, which lacks the (points, items) `item_costs`."""
    costs, scores = by_seed_of(points, cost), by_seed_of(points, metric)
    means, seeds = (costs.mean(axis=1), scores.mean(axis=1)), len(points[0])
    if not is_per_item(points[0], metric):
        noise = contributions(costs), contributions(scores)
        return Sampled([Points(*means, *noise)], "seed", seeds, int(points[0]["n"].sum()))
    items, notes = np.array([item_means(point[items_of(metric)]) for point in points]), ""
    if item_costs is None:
        item_costs = np.zeros_like(items)
        if any((point["nfe_min"] < point["nfe_max"]).any() for point in points):
            notes = "the samples are not stored here, so the mean costs are taken as exact"
    count = items.shape[1]
    return Sampled([Points(*means, contributions(item_costs), contributions(items))], "item", count, count, notes)
