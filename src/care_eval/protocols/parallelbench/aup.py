"""Accuracy under parallelism, as d3LLM (2601.07568) defines it."""

import math
from collections.abc import Iterable
from itertools import pairwise

import pandas as pd

# In percentage points: a point further below the slowest one earns nothing.
_ALLOWED_DROP = 5
_PENALTY = 3


def aup(points: Iterable[tuple[float, float]], y_max: float) -> float:
    """Of one method's (tokens per forward, accuracy in percent). `y_max` is the best accuracy of any method."""
    ordered = sorted(points, key=lambda point: (point[0], -point[1]))
    (slowest, first), *_ = ordered
    kept = [(speed, y * _weight(y, y_max)) for speed, y in ordered if y >= first - _ALLOWED_DROP]
    return slowest * first + sum((right - left) * (a + b) / 2 for (left, a), (right, b) in pairwise(kept))


def _weight(accuracy: float, y_max: float) -> float:
    return min(1, math.exp(-_PENALTY * (1 - accuracy / y_max))) if y_max else 1


def aup_points(rows: pd.DataFrame) -> list[tuple[float, float]]:
    """Of one method's usable rows, with tasks weighted alike. Speed is all the canvases' tokens over all passes."""
    by_task = rows.groupby(["unmasking", "setting", "task"])[["max_tokens", "nfe", "score"]].mean()
    means = by_task.groupby(level=[0, 1]).mean()
    return list(zip(means["max_tokens"] / means["nfe"], means["score"], strict=True))
