"""Each metric of a set of texts with each text left out in turn, in about the time of the metric itself."""

from collections.abc import Sequence

import numpy as np

from care_eval.metrics.diversity import self_bleu_sums, unigram_entropy, unshared_ngrams
from care_eval.metrics.measure import Texts
from care_eval.models.chain import Chain


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.asarray((numerators.sum() - numerators) / (denominators.sum() - denominators))


def perplexity(texts: Texts) -> np.ndarray:
    return np.exp(ratio(texts.nll, texts.tokens))


def entropy(texts: Texts) -> np.ndarray:
    own = np.array([unigram_entropy([ids]) or 0 for ids in texts.token_ids])
    return ratio(own, np.array([len(ids) > 0 for ids in texts.token_ids], dtype=int))


def self_bleu(texts: Texts) -> np.ndarray:
    sums, others = self_bleu_sums(texts.text.tolist()), len(texts) - 1
    return np.asarray((sums.sum() / 2 - sums) / (others * (others - 1)))


def distinct(texts: Texts) -> np.ndarray:
    different, unshared, counts = unshared_ngrams(texts.text.tolist())
    return np.asarray((different - unshared) / (counts.sum() - counts))


def squared_bigram_distance(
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
    for places, shares in own.values():
        total[places] += shares
    with_all, with_itself = -firsts @ (steps * total).sum(axis=1), np.square(firsts) @ np.square(steps).sum(axis=1)
    for row, (places, shares) in own.items():
        with_all[row] += shares @ total[places]
        with_itself[row] += shares @ (shares - 2 * firsts[row, places[0]] * steps[places])
    with_others, left = with_all - with_itself, len(own) - firsts.any(axis=1)
    return np.asarray((with_others.sum() - 2 * with_others) / (left * (left - 1)) / np.square(chain.bigrams).sum())
