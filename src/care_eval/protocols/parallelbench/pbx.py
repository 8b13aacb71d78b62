"""A method's curve of score over speed, and the numbers that sum it up: ParallelBench's PBx and d3LLM's AUP."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from care_eval.protocols.parallelbench.names import ADAPTIVE, TOP_K

LEVELS = (90, 80, 70, 60)
RESAMPLES = 1000
# In percentage points: a point further below the slowest one earns nothing.
_ALLOWED_DROP = 5
_PENALTY = 3
_NUMBERS = ("score", "nfe", "max_tokens", "k", "steps", "tokens_per_step", "n_samples", *ADAPTIVE.values())


def crossing(speeds: Sequence[float], scores: Sequence[float], level: float, interpolate: bool) -> float:
    """NaN if no point reaches the level. Dips before the last passing point are ignored, and none is extrapolated."""
    # Of equal speeds, the best score is kept.
    points = list(dict(sorted(zip(speeds, scores, strict=True))).items())
    last = max((place for place, (_, score) in enumerate(points) if score >= level), default=None)
    if last is None:
        return math.nan
    (speed, score), *beyond = points[last : last + 2]
    if not interpolate or not beyond:
        return float(speed)
    return float(speed + (score - level) / (score - beyond[0][1]) * (beyond[0][0] - speed))


def usable(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that count, each with its `setting` and its `speed` in tokens per step."""
    rows = rows.assign(**{name: pd.to_numeric(rows.get(name, math.nan), errors="coerce") for name in _NUMBERS})
    has_fixed_pace = rows["unmasking"].isin(TOP_K)
    setting = rows["k"].fillna(rows["max_tokens"] / rows["steps"]).where(has_fixed_pace)
    for method, name in ADAPTIVE.items():
        setting = setting.mask(rows["unmasking"] == method, rows[name])
    speed = setting.where(has_fixed_pace, rows["tokens_per_step"].fillna(rows["max_tokens"] / rows["nfe"]))
    sound = np.isfinite(setting) & np.isfinite(rows["score"]) & (rows["nfe"] > 0) & (rows["max_tokens"] > 0)
    return rows.assign(setting=setting, speed=speed, has_fixed_pace=has_fixed_pace)[sound]


def curve(rows: pd.DataFrame) -> pd.DataFrame:
    """A point per setting of usable rows, with repeats of a task averaged and then tasks weighted alike."""
    repeats = rows.groupby(["unmasking", "setting", "task"])[["speed", "score", "max_tokens", "nfe"]]
    by_task = repeats.mean().groupby(level=[0, 1])
    return by_task.mean().assign(tasks=by_task.size()).reset_index().sort_values("speed", kind="stable")


def pb_scores(rows: pd.DataFrame) -> dict[str, float]:
    """PBx for the usable rows of one model and method: the most tokens a step at which it still scores x."""
    points, interpolate = curve(rows), not rows["has_fixed_pace"].any()
    return {f"PB{level}": crossing(points["speed"], points["score"], level, interpolate) for level in LEVELS}


def pb_intervals(rows: pd.DataFrame) -> dict[str, Any]:
    """95% bootstrap intervals over each task's items, in which an undefined PBx counts as 0.

    Settings share their resampled items. Rows without per-item scores get independent binomial draws.
    """
    rng, interpolate = np.random.default_rng(0), not rows["has_fixed_pace"].any()
    picks: dict[tuple[str, int], np.ndarray] = {}

    def resampled(row: pd.Series) -> np.ndarray:
        """(2, resamples): speeds and scores."""
        speeds, items = np.full(RESAMPLES, row["speed"]), row.get("item_scores")
        if not isinstance(items, list | np.ndarray):
            # A group's row has no count of items, and stays as it is.
            if not row["n_samples"] >= 1:
                return np.stack([speeds, np.full(RESAMPLES, row["score"])])
            count = int(row["n_samples"])
            return np.stack([speeds, 100 * rng.binomial(count, np.clip(row["score"] / 100, 0, 1), RESAMPLES) / count])
        if (key := (row["task"], len(items))) not in picks:
            picks[key] = rng.integers(len(items), size=(RESAMPLES, len(items)))
        if not row["has_fixed_pace"] and isinstance(row.get("item_speeds"), list | np.ndarray):
            speeds = np.asarray(row["item_speeds"])[picks[key]].mean(axis=1)
        return np.stack([speeds, 100 * np.asarray(items)[picks[key]].mean(axis=1)])

    def point(same: pd.DataFrame) -> Any:
        """Repeats of a task are averaged, and then the tasks."""
        tasks = [np.mean([resampled(row) for _, row in own.iterrows()], axis=0) for _, own in same.groupby("task")]
        return np.mean(tasks, axis=0)

    if not (rows["n_samples"] >= 1).any():
        return {f"PB{level}_{end}": math.nan for level in LEVELS for end in ("low", "high")}
    points = np.stack([point(same) for _, same in rows.groupby(["unmasking", "setting"])])  # (settings, 2, resamples)
    intervals: dict[str, Any] = {}
    for level in LEVELS:
        values = np.nan_to_num([crossing(speeds, scores, level, interpolate) for speeds, scores in points.T.tolist()])
        low, high = np.quantile(values, [0.025, 0.975], method="nearest")
        intervals |= {f"PB{level}_low": low, f"PB{level}_high": high}
    return intervals


def aup(points: Iterable[tuple[float, float]], y_max: float) -> float:
    """Accuracy under parallelism, as d3LLM (2601.07568) defines it.

    `points` are one method's (tokens per forward, accuracy in percent). `y_max` is the best accuracy of any method.
    """

    def weight(accuracy: float) -> float:
        return min(1, math.exp(-_PENALTY * (1 - accuracy / y_max))) if y_max else 1

    ordered = sorted(points, key=lambda point: (point[0], -point[1]))
    (slowest, first), *_ = ordered
    kept = [(speed, y * weight(y)) for speed, y in ordered if y >= first - _ALLOWED_DROP]
    return slowest * first + sum((right - left) * (a + b) / 2 for (left, a), (right, b) in pairwise(kept))
