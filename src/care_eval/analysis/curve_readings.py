"""Two curves as numbers: their gap, their ratio of costs and where they cross, each with its uncertainty.

A curve is straight between its points in the logarithm of cost, and ends with them. An array of curves has a row for
the measured one, and then a row for each resample.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.groups import is_per_item, item_means, items_of
from care_eval.study.bounds import ALPHA

RESAMPLES = 2000
# Noise below this share of a value is only rounding.
_ROUNDING = 1e-9


class Points(NamedTuple):
    costs: np.ndarray
    scores: np.ndarray
    #: (points, units): what each item, document or seed adds to each point's error. Both curves have the same units.
    cost_noise: np.ndarray
    score_noise: np.ndarray


class Lines(NamedTuple):
    """(rows, points), with `x` rising along each row."""

    x: np.ndarray
    y: np.ndarray

    def at(self, x: np.ndarray) -> np.ndarray:
        """Of several points at one x, the first counts."""
        rows, points = self.x.shape
        # For each x, the place in the flat arrays of the point that begins its stretch.
        places = np.repeat(points * np.arange(rows)[:, None], x.shape[1], axis=1)
        for point in range(1, points - 1):
            places += self.x[:, point, None] < x
        x0, x1, y0, y1 = (each.take(places + step) for each in self for step in (0, 1))
        share = np.divide(x - x0, x1 - x0, out=np.zeros_like(x), where=x1 > x0).clip(0, 1)
        return np.asarray(y0 + share * (y1 - y0))


class Lead(NamedTuple):
    cost: float
    a: float
    b: float


class Crossing(NamedTuple):
    cost: float
    #: Where the curves lie furthest apart, below that cost and above it.
    below: Lead
    above: Lead


class Reading(NamedTuple):
    #: The costs that both curves cover, and each curve's mean score over them. All are NaN if they share none.
    start: float = math.nan
    end: float = math.nan
    a_mean: float = math.nan
    b_mean: float = math.nan
    #: The mean of A minus B. There are several ways to read it, and the interval and the test hold for all.
    gap: float = math.nan
    se: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    p: float = math.nan
    #: The way that lies furthest from `gap`.
    joint_gap: float = math.nan
    #: A's cost over B's at equal scores, and the ends of its interval. An end that nothing bounds is NaN.
    ratio: tuple[float, float, float] = (math.nan, math.nan, math.nan)
    crossings: Sequence[Crossing] = ()


def read_curves(
    versions: Sequence[tuple[Points, Points]], df: float, higher: bool | None, alpha: float = ALPHA
) -> Reading:
    """The first of the `versions` gives the estimates, and the intervals hold for all. `alpha` is for crossings."""
    # Resamples are widened by this much, so that their quantiles are those of a t distribution.
    widening = float(special.stdtrit(df, 1 - ALPHA / 2) / special.ndtri(1 - ALPHA / 2)) if df >= 1 else 1.0
    drawn = [_resampled(a, b, widening) for a, b in versions]
    a, b = drawn[0]
    reading = Reading() if higher is None else Reading(ratio=_cost_ratio(drawn, 1 if higher else -1))
    start, end = (float(each[0, 0]) for each in _shared(a, b))
    if not start < end:
        return reading
    a_mean, b_mean = (float(_mean(each, _knots(a, b, a, b))[0]) for each in (a, b))
    reading = Reading(math.exp(start), math.exp(end), a_mean, b_mean, a_mean - b_mean, ratio=reading.ratio)
    ways = np.vstack([_mean_differences(*pair) for pair in drawn])
    gaps, errors = ways[:, 0], ways[:, 1:].std(axis=1) / widening
    if not (df >= 1 and errors[0] > _ROUNDING * np.abs(a.y[0]).max()):
        return reading
    errors = np.maximum(errors, _ROUNDING * errors[0])
    reach, weakest = errors * special.stdtrit(df, 1 - ALPHA / 2), (np.sign(gaps[0]) * gaps / errors).min()
    reading = reading._replace(gap=gaps[0], se=errors[0], ci_low=(gaps - reach).min(), ci_high=(gaps + reach).max())
    p, furthest = min(1.0, 2 * special.stdtr(df, -weakest)), gaps[np.abs(gaps - gaps[0]).argmax()]
    return reading._replace(p=p, joint_gap=furthest, crossings=_crossings(drawn, alpha))


def mean_between(costs: np.ndarray, values: np.ndarray, start: float, end: float) -> float:
    """The mean of one measured curve over a range of cost."""
    lines, ends = _rising(np.log([costs]), np.array([values])), np.log([start, end])
    return float(_mean(lines, lines.x.clip(*ends))[0])


def _resampled(a: Points, b: Points, widening: float) -> tuple[Lines, Lines]:
    """All costs and scores move at once, by the normal law that the units' contributions give them.

    Drawing texts with replacement would not do, since Self-BLEU and Distinct-3 would see the copies.
    """
    costs, count = np.concatenate([a.costs, b.costs]), len(a.costs)
    values = np.concatenate([np.log(costs), a.scores, b.scores])
    noise = np.vstack([np.vstack([a.cost_noise, b.cost_noise]) / costs[:, None], a.score_noise, b.score_noise])
    # In this order, A against B mirrors B against A.
    order = np.lexsort([np.square(noise).sum(axis=1), values])
    directions, spreads, _ = np.linalg.svd(noise[order], full_matrices=False)
    # Mirrored draws with orthogonal columns have exactly the mean and the covariance that are asked for.
    draws = np.linalg.qr(np.random.default_rng(0).standard_normal((RESAMPLES // 2, len(spreads)))).Q
    moves = widening * math.sqrt(len(draws)) * draws @ (directions * spreads).T[:, order.argsort()]
    # Values with the same noise must move alike, and those without any must stay.
    rows = [row.tobytes() for row in noise]
    moves = moves[:, list(map(rows.index, rows))] * noise.any(axis=1)
    x, y = np.hsplit(np.vstack([values, values + moves, values - moves]), 2)
    return _rising(x[:, :count], y[:, :count]), _rising(x[:, count:], y[:, count:])


def _rising(x: np.ndarray, y: np.ndarray) -> Lines:
    order = x.argsort(axis=1, kind="stable")
    return Lines(np.take_along_axis(x, order, axis=1), np.take_along_axis(y, order, axis=1))


def _shared(a: Lines, b: Lines) -> tuple[np.ndarray, np.ndarray]:
    return np.maximum(a.x[:, :1], b.x[:, :1]), np.minimum(a.x[:, -1:], b.x[:, -1:])


def _knots(a: Lines, b: Lines, *bending: Lines) -> np.ndarray:
    """The x of the `bending` curves' points, with those outside the shared range moved to its ends."""
    return np.sort(np.hstack([each.x for each in bending]).clip(*_shared(a, b)), axis=1)


def _mean(lines: Lines, knots: np.ndarray) -> np.ndarray:
    """Exact if the lines are straight between the knots. Over a range of one x, it is their value there."""
    widths = np.diff(knots, axis=1)
    widths[~widths.any(axis=1)] = 1
    return np.asarray(np.average(lines.at((knots[:, 1:] + knots[:, :-1]) / 2), axis=1, weights=widths))


def _differences(a: Lines, b: Lines) -> list[Lines]:
    """A minus B at the points of both, at those of A, and at those of B.

    A straight line cuts the corner of a bent curve, so each of two equal curves seems to lead at its own points. A
    true lead shows at the rival's points too.
    """
    return [Lines(x, a.at(x) - b.at(x)) for x in (_knots(a, b, *bending) for bending in ((a, b), (a,), (b,)))]


def _mean_differences(a: Lines, b: Lines) -> np.ndarray:
    """(3, rows): the exact mean of A minus B over the shared range, and its means at either's points."""
    both, *either = _differences(a, b)
    return np.stack([_mean(a, both.x) - _mean(b, both.x), *(_mean(each, each.x) for each in either)])


def _cost_ratio(drawn: Sequence[tuple[Lines, Lines]], sign: int) -> tuple[float, float, float]:
    """Where a curve starts above its rival's best score, it may reach that score at any lower cost."""
    estimates, lows, highs = [], [], []
    for pair in drawn:
        a, b = (Lines(np.maximum.accumulate(sign * each.y, axis=1), each.x) for each in pair)
        knots, a_is_above, b_is_above = _knots(a, b, a, b), a.x[:, 0] > b.x[:, -1], b.x[:, 0] > a.x[:, -1]
        # At a dip the cost leaps, which a reading at the points would take for a cut corner.
        corners = _mean_differences(_without_leaps(a), _without_leaps(b))
        logs = _mean(a, knots) - _mean(b, knots) + corners - corners[0]
        estimates.append(math.nan if a_is_above[0] or b_is_above[0] else logs[0, 0])
        lows.append(np.quantile(np.where(a_is_above, -np.inf, logs)[:, 1:], ALPHA / 2, axis=1, method="lower"))
        highs.append(np.quantile(np.where(b_is_above, np.inf, logs)[:, 1:], 1 - ALPHA / 2, axis=1, method="higher"))
    estimate = estimates[0]
    # Scores that never vary, as where every answer is wrong, would pass for exact.
    if math.isnan(estimate) or not any(np.ptp(each.y, axis=0).any() for each in drawn[0]):
        return math.exp(estimate), math.nan, math.nan
    low, high = (math.exp(end) if math.isfinite(end) else math.nan for end in (np.min(lows), np.max(highs)))
    return math.exp(estimate), min(low, math.exp(estimate)), max(high, math.exp(estimate))


def _without_leaps(lines: Lines) -> Lines:
    """Of several points at one x, all take the place of the first."""
    is_new = np.diff(lines.x, axis=1, prepend=-np.inf) > 0
    return Lines(lines.x, np.maximum.accumulate(np.where(is_new, lines.y, -np.inf), axis=1))


def _crossings(drawn: Sequence[tuple[Lines, Lines]], alpha: float) -> list[Crossing]:
    """They lie between costs at which each curve leads by more than a band that holds for all costs at once."""
    measured = _differences(*drawn[0])[0]
    x, gaps = measured.x[0], measured.y[0]
    places = np.broadcast_to(x, measured.x.shape)
    leads = np.stack([each.at(places) for pair in drawn for each in _differences(*pair)])  # (ways, rows, costs)
    moves = leads[:, 1:] - leads[:, :1]
    errors = moves.std(axis=1)
    errors[errors <= _ROUNDING * np.abs(drawn[0][0].y[0]).max()] = np.inf
    reach = np.quantile(np.abs(moves[0] / errors[0]).max(axis=1), 1 - alpha)
    clear = (np.sign(gaps) * leads[:, 0] / errors > reach).all(axis=0)
    scores = np.column_stack([np.exp(x), *(each.at(places)[0] for each in drawn[0])]).tolist()
    runs = [list(run) for _, run in groupby(np.flatnonzero(clear), key=lambda place: gaps[place] > 0)]
    crossings = []
    for before, after in pairwise(runs):
        turns = [i for i in range(before[-1], after[0]) if (gaps[i] > 0) != (gaps[i + 1] > 0)]
        i = turns[len(turns) // 2]
        cost = math.exp(x[i] + (x[i + 1] - x[i]) * gaps[i] / (gaps[i] - gaps[i + 1]))
        below, above = (Lead(*scores[run[np.abs(gaps[run]).argmax()]]) for run in (before, after))
        crossings.append(Crossing(cost, below, above))
    return crossings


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
