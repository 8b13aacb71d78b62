"""How far a metric, or its gap between two strategies, would move with other documents.

A side is a strategy's draws, one for each seed. Text i of a seed's draws continues the same document.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from care_eval.metrics.diversity import SELF_BLEU_TEXTS, self_bleu_sums, unigram_entropy, unshared_ngrams
from care_eval.metrics.mauve_score import joint_buckets, mauve_of, shares
from care_eval.metrics.measure import Texts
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

    def counted(self, metric: Metric) -> np.ndarray:
        """Marks the texts that the metric is of."""
        if metric.of == "chain" or metric.column == "acceptance":
            return np.ones(len(self.texts), dtype=bool)
        return self.texts.filled if metric.column == "mauve_unfiltered" else self.texts.accepted

    def contributions(self, metric: Metric, rows: np.ndarray) -> np.ndarray | None:
        """What each of these texts adds to the metric's error: the jackknife."""
        if (key := (metric.column, rows.tobytes())) not in self._contributions:
            with np.errstate(all="ignore"):
                values = self._without_each(metric, rows) if _FEWEST_TEXTS <= rows.sum() <= SELF_BLEU_TEXTS else None
            self._contributions[key] = None if values is None or not np.isfinite(values).all() else jackknifed(values)
        return self._contributions[key]

    def _without_each(self, metric: Metric, rows: np.ndarray) -> np.ndarray | None:
        if metric.column == "acceptance":
            return _ratio_without_each(self.texts.accepted, np.ones(len(rows)))
        if metric.column in self.own:
            return _ratio_without_each(self.own[metric.column][rows[self.texts.accepted]], np.ones(rows.sum()))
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


def jackknifed(values: np.ndarray) -> np.ndarray:
    # Equal values must give zeros, and not the rounding of their mean.
    values = values - values[0]
    return np.asarray((values.mean() - values) * math.sqrt(1 - 1 / len(values)))


def error_by_document(sides: Sequence[Sequence[Draw]], name: str) -> tuple[float, float, float] | None:
    """The standard error of one side's mean over seeds, or of the first's minus the second's.

    With it come its degrees of freedom, and the joint gap if that is not the difference of the cells' values, else NaN.
    None means that the texts do not suffice.
    """
    metric, seeds = metric_named(name), list(zip(*sides, strict=True))
    documents = np.unique(np.concatenate([draw.documents for draw in sides[0]]))
    counted = [[draw.counted(metric) for draw in draws] for draws in seeds]
    thinned = metric.moves_with_count and any(len({rows.sum() for rows in each}) > 1 for each in counted)
    if thinned:
        counted = [_as_many(*each) for each in counted]
    if name in MAUVES:
        return _of_mauve(seeds, counted, documents, MAUVES[name])
    totals, present, gap = np.zeros(len(documents)), np.zeros((len(sides), len(documents)), dtype=bool), 0.0
    for draws, marks in zip(seeds, counted, strict=True):
        for side, (draw, rows) in enumerate(zip(draws, marks, strict=True)):
            if (values := draw.contributions(metric, rows)) is None:
                return None
            places, weight = documents.searchsorted(draw.documents[rows]), (-1) ** side / len(seeds)
            np.add.at(totals, places, weight * values)
            present[side, places] = True
            gap += weight * metric.compute(draw.texts[rows]) if thinned and metric.compute else math.nan
    return float(np.linalg.norm(totals)), int(present.sum(axis=1).min()) - 1, gap


def _as_many(one: np.ndarray, other: np.ndarray) -> list[np.ndarray]:
    """The side with more texts gives up the surplus, from the documents that the other lacks."""
    kept = []
    for own, rest in ((one, other), (other, one)):
        unpaired, surplus = own & ~rest, own.sum() - rest.sum()
        kept.append(own & ~(unpaired & (unpaired.cumsum() <= surplus)))
    return kept


def _of_mauve(
    seeds: Sequence[Sequence[Draw]], counted: list[list[np.ndarray]], documents: np.ndarray, features: str
) -> tuple[float, float, float] | None:
    """Each weighing raises a random half of the documents and lowers the rest, and is then mirrored.

    What changes sign with the mirror is linear in the documents, and what does not is quadratic. The quadratic noise,
    which is nearly all there is where MAUVE is high, shows twice in the linear part, so it is taken off once.
    """
    signs = np.random.default_rng(0).choice([-_STEP, _STEP], (len(documents), _WEIGHINGS))
    weights = 1 + np.hstack([np.zeros_like(signs[:, :1]), signs, -signs])
    values = np.zeros(weights.shape[1])
    for draws, rows in zip(seeds, counted, strict=True):
        first = draws[0]
        own, filled = weights[documents.searchsorted(first.documents)], first.references.filled
        if min((each & filled).sum() for each in rows) < max(MAUVE_MIN_TEXTS, first.buckets / 2):
            return None
        texts = [getattr(draw.texts, features)[each] for draw, each in zip(draws, rows, strict=True)]
        human, *generated = joint_buckets([getattr(first.references, features)[filled], *texts], first.buckets)
        for sign, labels, each in zip((1, -1), generated, rows, strict=False):
            theirs = shares(human[:, each[filled]], own[each & filled], first.buckets)
            values += sign * mauve_of(shares(labels, own[each], first.buckets), theirs).mean(axis=0) / len(seeds)
    raised, lowered = np.split(values[1:], 2)
    linear, quadratic = np.mean(np.square(raised - lowered)) / (2 * _STEP) ** 2, np.var(raised + lowered) / 4 / _STEP**4
    variance = max(linear - quadratic, quadratic)
    return math.sqrt(variance), min(len(documents) - 1, _WEIGHINGS), float(values[0])


def _ratio_without_each(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """This and the functions below give a metric with each text left out in turn, in about the metric's own time."""
    return np.asarray((numerators.sum() - numerators) / (denominators.sum() - denominators))


def perplexity_without_each(texts: Texts) -> np.ndarray:
    return np.exp(_ratio_without_each(texts.nll, texts.tokens))


def entropy_without_each(texts: Texts) -> np.ndarray:
    own = np.array([unigram_entropy([ids]) or 0 for ids in texts.token_ids])
    return _ratio_without_each(own, np.array([len(ids) > 0 for ids in texts.token_ids], dtype=int))


def self_bleu_without_each(texts: Texts) -> np.ndarray:
    sums, others = self_bleu_sums(texts.text.tolist()), len(texts) - 1
    return np.asarray((sums.sum() / 2 - sums) / (others * (others - 1)))


def distinct_without_each(texts: Texts) -> np.ndarray:
    different, unshared, counts = unshared_ngrams(texts.text.tolist())
    return np.asarray((different - unshared) / (counts.sum() - counts))


def squared_bigram_distance_without_each(
    chain: Chain, prefixes: Sequence[Sequence[int]], samples: Sequence[Sequence[int]]
) -> np.ndarray:
    """A text's error is its own shares of word pairs, minus its expected `firsts` times the transitions."""
    steps, size = chain.transitions, len(chain.words)
    firsts, own = np.zeros((len(samples), size)), {}
    for row, (prefix, ids) in enumerate(zip(prefixes, samples, strict=True)):
        if (pairs := len(path := np.array([*prefix[-1:], *ids], dtype=int)) - 1) > 0:
            firsts[row] = chain.visits(pairs)[path[0]] / pairs if len(prefix) else chain.stationary
            numbers, counts = np.unique(path[:-1] * size + path[1:], return_counts=True)
            own[row] = np.divmod(numbers, size), counts / pairs
    total = -firsts.sum(axis=0)[:, None] * steps
    for places, values in own.values():
        total[places] += values
    with_all, with_itself = -firsts @ (steps * total).sum(axis=1), np.square(firsts) @ np.square(steps).sum(axis=1)
    for row, (places, values) in own.items():
        with_all[row] += values @ total[places]
        with_itself[row] += values @ (values - 2 * firsts[row, places[0]] * steps[places])
    with_others, left = with_all - with_itself, len(own) - firsts.any(axis=1)
    return np.asarray((with_others.sum() - 2 * with_others) / (left * (left - 1)) / np.square(chain.bigrams).sum())
