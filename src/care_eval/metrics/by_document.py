"""How far a metric would move with other documents: for one strategy, a gap of two, or all points of two curves.

A side is a strategy's draws at one level, one for each seed. Text i of a seed's draws continues the same document.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from care_eval.metrics.diversity import SELF_BLEU_TEXTS
from care_eval.metrics.mauve_score import joint_buckets, mauve_of, shares
from care_eval.metrics.measure import Texts, perplexity_without_each, ratio_without_each
from care_eval.models.chain import Chain
from care_eval.study.bounds import MAUVE_MIN_TEXTS
from care_eval.study.declarations.metric import Metric, metric_named

# The features behind each kind of MAUVE.
MAUVES = {"mauve": "last", "mauve_pooled": "pooled", "mauve_unfiltered": "last"}
# How many times the documents are weighed anew for MAUVE, and by how much each is raised or lowered.
_WEIGHINGS, _STEP = 200, 0.5
# Without a quick way, a metric is computed once for each text.
_MOST_LEFT_OUT = 1000
_FEWEST_TEXTS = 3


@dataclass(eq=False)
class Draw:
    """One cell's texts, beside the human ones."""

    #: A name for each text's document, which is the same in any seed that draws it.
    documents: np.ndarray
    texts: Texts
    references: Texts
    buckets: int
    chain: Chain | None = None
    prefix_ids: Sequence[Sequence[int]] = ()
    #: For each metric of a plug-in, its values of the accepted texts.
    own: dict[str, np.ndarray] = field(default_factory=dict)
    _contributions: dict[tuple[str, bytes], np.ndarray | None] = field(default_factory=dict, init=False)
    _labels: dict[str, list[np.ndarray]] = field(default_factory=dict, init=False)

    def counted(self, metric: Metric) -> np.ndarray:
        """Marks the texts that the metric is of."""
        if metric.of == "chain" or metric.column == "acceptance":
            return np.ones(len(self.texts), dtype=bool)
        return self.texts.filled if metric.column == "mauve_unfiltered" else self.texts.accepted

    def value(self, metric: Metric, rows: np.ndarray) -> float:
        """The metric of these texts alone, if it `moves_with_count`."""
        if metric.column in MAUVES:
            return float(self._mauve(metric, rows[:, None])[0])
        return metric.compute(self.texts[rows]) if metric.compute else math.nan

    def has_mauve(self, rows: np.ndarray) -> bool:
        return bool((rows & self.references.filled).sum() >= max(MAUVE_MIN_TEXTS, self.buckets / 2))

    def _mauve(self, metric: Metric, weights: np.ndarray) -> np.ndarray:
        """It has a value for each column of the (texts, weighings) weights.

        A cell keeps buckets of its own, as when it was scored: shared by many, few would be left for the human text.
        """
        marks = self.counted(metric), self.counted(metric) & self.references.filled
        if metric.column not in self._labels:
            features = (getattr(texts, MAUVES[metric.column]) for texts in (self.texts, self.references))
            kept = [own[rows] for own, rows in zip(features, marks, strict=True)]
            self._labels[metric.column] = joint_buckets(kept, self.buckets)
        sides = zip(self._labels[metric.column], marks, strict=True)
        return np.asarray(
            mauve_of(*(shares(labels, weights[rows], self.buckets) for labels, rows in sides)).mean(axis=0)
        )

    def contributions(self, metric: Metric, rows: np.ndarray) -> np.ndarray | None:
        """What each of these texts adds to the metric's error: the jackknife."""
        if (key := (metric.column, rows.tobytes())) not in self._contributions:
            with np.errstate(all="ignore"):
                values = self._without_each(metric, rows) if _FEWEST_TEXTS <= rows.sum() <= SELF_BLEU_TEXTS else None
            self._contributions[key] = None if values is None or not np.isfinite(values).all() else _jackknifed(values)
        return self._contributions[key]

    def _without_each(self, metric: Metric, rows: np.ndarray) -> np.ndarray | None:
        if metric.column in MAUVES:
            # This overstates the noise that is quadratic in the documents, so the error is on the safe side.
            weights = rows[:, None] & (np.arange(len(rows))[:, None] != np.flatnonzero(rows))
            return self._mauve(metric, weights) if self.has_mauve(rows) else None
        if metric.column == "acceptance":
            return ratio_without_each(self.texts.accepted, np.ones(len(rows)))
        if metric.column in self.own:
            return ratio_without_each(self.own[metric.column][rows[self.texts.accepted]], np.ones(rows.sum()))
        if metric.column == "ppl_distance":
            ours, theirs = (perplexity_without_each(side[rows]) for side in (self.texts, self.references))
            # The side is held, or the sign could flip from text to text and hide the noise.
            return np.asarray(np.log(ours / theirs) * (1 if ours.mean() > theirs.mean() else -1))

        def arguments(kept: np.ndarray) -> tuple[object, ...]:
            if metric.of != "chain":
                return (self.texts[kept],)
            return self.chain, [self.prefix_ids[row] for row in kept], self.texts.token_ids[kept].tolist()

        kept = np.flatnonzero(rows)
        if metric.without_each:
            return np.asarray(metric.without_each(*arguments(kept)))
        if not metric.compute or len(kept) > _MOST_LEFT_OUT:
            return None
        return np.array([metric.compute(*arguments(kept[kept != row])) for row in kept], dtype=float)


Sides = Sequence[Sequence[Draw]]
#: For each seed, (sides, texts) marks on the texts that count.
Counted = Sequence[np.ndarray]


def _jackknifed(values: np.ndarray) -> np.ndarray:
    # Equal values must give zeros, and not the rounding of their mean.
    values = values - values[0]
    return np.asarray((values.mean() - values) * math.sqrt(1 - 1 / len(values)))


def error_by_document(sides: Sides, name: str) -> tuple[float, float, float] | None:
    """The standard error of one side's mean over seeds, or of the first's minus the second's.

    With it come its degrees of freedom, and the joint gap if that is not the difference of the cells' values, else NaN.
    None means that the texts do not suffice.
    """
    metric, places = metric_named(name), document_places(sides[0])
    counted, is_uneven = _counted(sides, metric)
    if is_uneven:
        # Stored tables of errors leave out the first of the surplus texts.
        counted = [_as_many(marks[:, ::-1])[:, ::-1] for marks in counted]
    if name in MAUVES:
        return _of_mauve(sides, counted, MAUVES[name])
    if (noise := _noise(sides, metric, counted)) is None:
        return None
    df = min(len(set(np.concatenate(places)[marks])) for marks in np.hstack(counted)) - 1
    gap = np.subtract(*_values(sides, metric, counted)) if is_uneven else math.nan
    return float(np.linalg.norm(np.subtract.reduce(noise))), df, float(gap)


def noise_by_document(sides: Sides, name: str) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """Gives a shift of each side's mean, and the (sides, documents) noise. None means that the texts do not suffice.

    The first pair is of the cells as they were scored. If the metric moves with the number of texts and the sides
    differ in that, a second is of as many texts each.
    """
    metric = metric_named(name)
    counted, is_uneven = _counted(sides, metric)
    found = []
    for marks in [counted, list(map(_as_many, counted))] if is_uneven else [counted]:
        if (noise := _noise(sides, metric, marks)) is None:
            return None
        found.append((_values(sides, metric, marks) if is_uneven else np.zeros(len(sides)), noise))
    return [(values - found[0][0], noise) for values, noise in found]


def document_places(draws: Sequence[Draw]) -> list[np.ndarray]:
    """For each seed's draw, its texts' places among the documents of all seeds."""
    documents = np.unique(np.concatenate([draw.documents for draw in draws]))
    return [documents.searchsorted(draw.documents) for draw in draws]


def _counted(sides: Sides, metric: Metric) -> tuple[Counted, bool]:
    """With them comes whether the sides differ in their number, and the metric moves with that."""
    counted = [np.array([draw.counted(metric) for draw in draws]) for draws in zip(*sides, strict=True)]
    return counted, metric.moves_with_count and any(np.ptp(marks.sum(axis=1)) for marks in counted)


def _as_many(marks: np.ndarray) -> np.ndarray:
    """Each side keeps as many texts as the poorest has, of the documents that most sides have."""
    order = np.argsort(-marks.sum(axis=0), kind="stable")
    kept = marks[:, order] & (marks[:, order].cumsum(axis=1) <= marks.sum(axis=1).min())
    return np.asarray(kept[:, order.argsort()])


def _values(sides: Sides, metric: Metric, counted: Counted) -> np.ndarray:
    """Each side's mean over seeds."""
    values = [
        [draw.value(metric, counted[seed][side]) for seed, draw in enumerate(own)] for side, own in enumerate(sides)
    ]
    return np.asarray(np.mean(values, axis=1))


def _noise(sides: Sides, metric: Metric, counted: Counted) -> np.ndarray | None:
    """(sides, documents): what each document adds to the error of each side's mean over seeds."""
    places = document_places(sides[0])
    noise = np.zeros((len(sides), max(map(max, places)) + 1))
    for side, seed in np.ndindex(len(sides), len(places)):
        rows = counted[seed][side]
        if (contributions := sides[side][seed].contributions(metric, rows)) is None:
            return None
        np.add.at(noise[side], places[seed][rows], contributions / len(places))
    return noise


def _of_mauve(sides: Sides, counted: Counted, features: str) -> tuple[float, float, float] | None:
    """Each weighing raises a random half of the documents and lowers the rest, and is then mirrored.

    What changes sign with the mirror is linear in the documents, and what does not is quadratic. The quadratic noise,
    which is nearly all there is where MAUVE is high, shows twice in the linear part, so it is taken off once.
    """
    places = document_places(sides[0])
    signs = np.random.default_rng(0).choice([-_STEP, _STEP], (max(map(max, places)) + 1, _WEIGHINGS))
    weights = 1 + np.hstack([np.zeros_like(signs[:, :1]), signs, -signs])
    values = np.zeros(weights.shape[1])
    for seed, rows in enumerate(counted):
        draws = [side[seed] for side in sides]
        first, own, filled = draws[0], weights[places[seed]], draws[0].references.filled
        if not all(map(first.has_mauve, rows)):
            return None
        texts = [getattr(draw.texts, features)[each] for draw, each in zip(draws, rows, strict=True)]
        human, *generated = joint_buckets([getattr(first.references, features)[filled], *texts], first.buckets)
        for sign, labels, each in zip((1, -1), generated, rows, strict=False):
            theirs = shares(human[:, each[filled]], own[each & filled], first.buckets)
            values += sign * mauve_of(shares(labels, own[each], first.buckets), theirs).mean(axis=0) / len(counted)
    raised, lowered = np.split(values[1:], 2)
    linear, quadratic = np.mean(np.square(raised - lowered)) / (2 * _STEP) ** 2, np.var(raised + lowered) / 4 / _STEP**4
    variance = max(linear - quadratic, quadratic)
    return math.sqrt(variance), min(len(signs) - 1, _WEIGHINGS), float(values[0])
