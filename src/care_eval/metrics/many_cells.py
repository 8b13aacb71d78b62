"""What each document adds to the errors of many cells at once, as the points of two curves need it."""

from collections.abc import Sequence

import numpy as np

from care_eval.metrics.by_document import MAUVES, Draw, jackknifed
from care_eval.metrics.mauve_score import joint_buckets, mauve_of, shares
from care_eval.study.bounds import MAUVE_MIN_TEXTS
from care_eval.study.declarations.metric import Metric, metric_named


def document_places(draws: Sequence[Draw]) -> list[np.ndarray]:
    """For each seed's draw, its texts' places among the documents of all seeds."""
    documents = np.unique(np.concatenate([draw.documents for draw in draws]))
    return [documents.searchsorted(draw.documents) for draw in draws]


def noise_by_document(points: Sequence[Sequence[Draw]], name: str) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """Each point has a draw for each seed. Gives a shift of each point's mean, and its (points, documents) noise.

    The first pair is of the cells as they were scored. If the metric moves with the number of texts and the points
    differ in that, a second is of as many texts each. None means that the texts do not suffice.
    """
    metric, places = metric_named(name), document_places(points[0])
    counted = [np.array([draw.counted(metric) for draw in draws]) for draws in zip(*points, strict=True)]
    choices = [counted]
    if metric.moves_with_count and any(np.ptp(marks.sum(axis=1)) for marks in counted):
        choices.append(list(map(_as_many, counted)))
    values = np.zeros((len(choices), len(points)))
    noise = np.zeros((len(choices), len(points), max(map(max, places)) + 1))
    for point, seed in np.ndindex(len(points), len(places)):
        chosen = [choice[seed][point] for choice in choices]
        measure = _of_mauve if name in MAUVES else _of_texts
        if (found := measure(points[point][seed], metric, chosen)) is None:
            return None
        for choice, (rows, (value, contributions)) in enumerate(zip(chosen, found, strict=True)):
            values[choice, point] += value / len(places)
            np.add.at(noise[choice, point], places[seed][rows], contributions / len(places))
    return list(zip(values - values[0], noise, strict=True))


def _as_many(marks: np.ndarray) -> np.ndarray:
    """Each point keeps as many texts as the poorest has, of the documents that most points have."""
    order = np.argsort(-marks.sum(axis=0), kind="stable")
    kept = marks[:, order] & (marks[:, order].cumsum(axis=1) <= marks.sum(axis=1).min())
    return np.asarray(kept[:, order.argsort()])


_Measured = list[tuple[float, np.ndarray]] | None


def _of_texts(draw: Draw, metric: Metric, chosen: Sequence[np.ndarray]) -> _Measured:
    """For each choice of texts: the metric's value if there are several choices, and each text's contribution."""
    found = []
    for rows in chosen:
        if (contributions := draw.contributions(metric, rows)) is None:
            return None
        found.append((metric.compute(draw.texts[rows]) if len(chosen) > 1 and metric.compute else 0, contributions))
    return found


def _of_mauve(draw: Draw, metric: Metric, chosen: Sequence[np.ndarray]) -> _Measured:
    """A cell keeps buckets of its own, as when it was scored: shared by many, few would be left for the human text.

    Leaving documents out in turn overstates the noise that is quadratic in them, so the error is on the safe side.
    """
    counted, filled = chosen[0], draw.references.filled
    if min((rows & filled).sum() for rows in chosen) < max(MAUVE_MIN_TEXTS, draw.buckets / 2):
        return None
    sides = (draw.texts, counted), (draw.references, counted & filled)
    labels = joint_buckets([getattr(texts, MAUVES[metric.column])[rows] for texts, rows in sides], draw.buckets)
    found = []
    for rows in chosen:
        # The first weighing leaves nothing out.
        weights = rows[:, None] & (np.arange(len(rows))[:, None] != np.append(-1, np.flatnonzero(rows)))
        histograms = (shares(own, weights[kept], draw.buckets) for own, (_, kept) in zip(labels, sides, strict=True))
        values = mauve_of(*histograms).mean(axis=0)
        found.append((float(values[0]), jackknifed(values[1:])))
    return found
