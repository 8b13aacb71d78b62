"""How far a sampler's texts lie from the chain, by their pairs of neighbouring words."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from scipy import special

from care_eval.models.chain import Chain

#: So many of the commonest pairs are each a class. The others are pooled by their surprisal, in whole nats.
OWN_CLASSES = 256

_Ids = Sequence[Sequence[int]]


def bigram_divergence(chain: Chain, prefixes: _Ids, samples: _Ids) -> float | None:
    """A lower bound on KL(sampler || chain), in nats a word.

    Most pairs are too rare to be counted alone, so they are pooled into classes. Pooling can only lower a KL.
    """
    pairs, firsts = (counts.sum(axis=0) for counts in _counts(chain, prefixes, samples))
    return float(_divergence(chain, pairs, firsts)) if pairs.any() else None


def bigram_divergence_without_each(chain: Chain, prefixes: _Ids, samples: _Ids) -> np.ndarray:
    pairs, firsts = (counts.sum(axis=0) - counts for counts in _counts(chain, prefixes, samples))
    return np.array([_divergence(chain, *rest) for rest in zip(pairs, firsts, strict=True)])


@lru_cache(maxsize=4)
def _classes(chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """Gives each pair's class, and for each word the chance of each class after it."""
    labels = np.floor(-np.log(chain.transitions)).astype(int)
    # Another processor rounds the stationary shares otherwise, which must not break their ties otherwise.
    commonest = np.argsort(-chain.bigrams.astype(np.float32), axis=None, kind="stable")[:OWN_CLASSES]
    labels.flat[commonest] = labels.max() + 1 + np.arange(len(commonest))
    classes = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    chances = [np.bincount(row, own, classes.max() + 1) for row, own in zip(classes, chain.transitions, strict=True)]
    return classes, np.array(chances)


def _counts(chain: Chain, prefixes: _Ids, samples: _Ids) -> tuple[np.ndarray, np.ndarray]:
    """For each text, its pairs by class and by their first word. The pair that joins it to its prefix is one."""
    classes, chances = _classes(chain)
    firsts, pairs = (np.zeros((len(samples), size), dtype=np.int32) for size in chances.shape)
    for row, (prefix, ids) in enumerate(zip(prefixes, samples, strict=True)):
        path = np.array([*prefix[-1:], *ids], dtype=int)
        np.add.at(pairs[row], classes[path[:-1], path[1:]], 1)
        np.add.at(firsts[row], path[:-1], 1)
    return pairs, firsts


def _divergence(chain: Chain, seen: np.ndarray, firsts: np.ndarray) -> float:
    """For large counts this is the sum of seen * log(seen / expected), over the number of pairs.

    Noise alone would raise that sum, and by more for some samplers than for others. But for a Poisson count n of mean
    m, the mean of n * digamma(n) is a known convex F(m). So the height of n * digamma(n) above F's tangent at the
    expected count has a mean of 0 if m is that count, and a larger one for any other m.
    """
    chances = _classes(chain)[1]
    expected, squares = firsts @ chances, firsts @ np.square(chances)
    seen, squares, expected = (each[expected > 0] for each in (seen, squares, expected))
    logarithm, ever_seen = np.log(expected) + special.exp1(expected), -np.expm1(-expected)
    heights = seen * (special.digamma(np.maximum(seen, 1)) - logarithm) - ever_seen * (seen - expected)
    # A word has just one successor, so a count's variance is less than Poisson's by `squares`.
    curvature = ever_seen / expected + 1 - ever_seen
    return np.sum(heights + squares * curvature / 2) / seen.sum()


def bigram_distance(chain: Chain, samples: _Ids) -> float | None:
    """Total variation between the samples' distribution of neighbouring pairs and the chain's.

    Sampling noise adds to it, and less so for a sampler that favours common pairs: see `squared_bigram_distance`.
    """
    counts = np.zeros_like(chain.transitions)
    for ids in samples:
        np.add.at(counts, (list(ids[:-1]), list(ids[1:])), 1)
    return float(np.abs(counts / counts.sum() - chain.bigrams).sum() / 2) if counts.any() else None


def squared_bigram_distance(chain: Chain, prefixes: _Ids, samples: _Ids) -> float | None:
    """An unbiased estimate of |q - p|² / |p|², where q and p are the sampler's and the chain's shares of word pairs.

    A text's error is its own shares minus those that the chain expects after its prefix. The errors of different
    texts are independent, unlike the pairs within one, so their mean product has no term for noise. It can be negative.
    """
    visits = cache(chain.visits)
    total, own_products, texts = np.zeros_like(chain.transitions), 0.0, 0
    for prefix, ids in zip(prefixes, samples, strict=True):
        path = [*prefix[-1:], *ids]
        if (pairs := len(path) - 1) < 1:
            continue
        firsts = visits(pairs)[path[0]] / pairs if len(prefix) else chain.stationary
        error = -firsts[:, None] * chain.transitions
        np.add.at(error, (path[:-1], path[1:]), 1 / pairs)
        total += error
        own_products += np.square(error).sum()
        texts += 1
    if texts < 2:
        return None
    return float((np.square(total).sum() - own_products) / (texts * (texts - 1)) / np.square(chain.bigrams).sum())


def squared_bigram_distance_without_each(chain: Chain, prefixes: _Ids, samples: _Ids) -> np.ndarray:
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
