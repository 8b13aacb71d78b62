"""Self-BLEU, Distinct-n and unigram entropy. Words are separated by white space."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy import sparse

#: Self-BLEU takes a time that grows with the square of the texts, so of more than these it is estimated.
SELF_BLEU_TEXTS = 50_000
_BLEU_ORDER = 4
# What NLTK's smoothing method 1 puts in the place of zero matches.
_SMOOTHING = 0.1
_PAIRS_AT_ONCE, _FEWEST_ROWS = 2**19, 32
# An n-gram that this share of the texts have is matched more quickly by a dense product.
_COMMON = 1 / 24


def self_bleu(texts: Sequence[str]) -> float | None:
    """The mean of NLTK's BLEU-4, smoothing method 1, over ordered pairs. None for fewer than two texts.

    A pair's BLEU is no sum over its n-grams, so every pair is visited: once, since its matches hold both ways.
    """
    if len(texts) < 2:
        return None
    if len(texts) > SELF_BLEU_TEXTS:
        texts = [texts[row] for row in np.random.default_rng(0).choice(len(texts), SELF_BLEU_TEXTS, replace=False)]
    words = sorted((text.split() for text in texts), key=len)
    total, lengths = 0.0, np.array([len(text) for text in words])
    for rows, means in _mean_matches(words):
        # The rest of the formula depends on the two lengths alone.
        others, firsts = np.unique(lengths[rows.start :], return_index=True)
        total += float((np.add.reduceat(means, firsts, axis=1) * _both_ways(lengths[rows, None], others)).sum())
    return total / (len(texts) * (len(texts) - 1))


def self_bleu_sums(texts: Sequence[str]) -> np.ndarray:
    """For each text: the sum of its BLEU against each other text, and of theirs against it."""
    words = [text.split() for text in texts]
    (lengths, kinds), sums = np.unique([len(text) for text in words], return_inverse=True), np.zeros(len(texts))
    for rows, means in _mean_matches(words):
        means *= _both_ways(lengths[kinds[rows], None], lengths)[:, kinds[rows.start :]]
        sums[rows] += means.sum(axis=1)
        sums[rows.start :] += means.sum(axis=0)
    return sums


def _mean_matches(words: Sequence[Sequence[str]]) -> Iterator[tuple[slice, np.ndarray]]:
    """Some texts at a time: the geometric mean of their matches with each text from the first on, each pair once."""
    matchers = [_Matcher(_occurrences(len(words), *found)) for found in _ngrams(words, _BLEU_ORDER)]
    size = max(_FEWEST_ROWS, _PAIRS_AT_ONCE // len(words))
    for start in range(0, len(words), size):
        rows = slice(start, start + size)
        product = matchers[0].matches(rows)
        for matcher in matchers[1:]:
            matches = matcher.matches(rows)
            product *= np.maximum(matches, _SMOOTHING, out=matches)
        product[:, :size] = np.triu(product[:, :size], 1)
        yield rows, np.sqrt(np.sqrt(product, out=product), out=product)


def _both_ways(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(_length_factor(own, others) + _length_factor(others, own))


class _Matcher:
    def __init__(self, occurrences: sparse.csr_array) -> None:
        holders = occurrences.sum(axis=0)
        common = holders > max(1, _COMMON * occurrences.shape[0])
        # Counts are exact in float32.
        self._common = occurrences[:, common].astype(np.float32).toarray()
        self._rare = occurrences[:, ~common & (holders > 1)]
        self._holders = self._rare.T.tocsr()

    def matches(self, rows: slice) -> np.ndarray:
        """The clipped counts of these texts against all from the first of them on."""
        counts = (self._rare[rows] @ self._holders)[:, rows.start :].toarray()
        if self._common.size:
            counts += self._common[rows] @ self._common[rows.start :].T
        return np.asarray(counts)


def _length_factor(own: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The brevity penalty, over the geometric mean of the counts of n-grams."""
    log_counts = sum(np.log(np.maximum(own - n, 1)) for n in range(_BLEU_ORDER))
    return np.asarray(np.exp(np.minimum(1 - reference / np.maximum(own, 1), 0) - log_counts / _BLEU_ORDER))


def _ngrams(texts: Sequence[Sequence[str]], longest: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each n from 1: every n-gram's text, and a number that equal n-grams share."""
    numbers: dict[str, int] = {}
    words = np.array([numbers.setdefault(word, len(numbers)) for text in texts for word in text], dtype=np.int64)
    lengths = np.array([len(text) for text in texts], dtype=np.int64)
    owners, ends = np.repeat(np.arange(len(texts)), lengths), lengths.cumsum()
    starts, grams = np.arange(len(words)), np.zeros_like(words)
    for offset in range(longest):
        fits = starts + offset < ends[owners[starts]]
        starts = starts[fits]
        grams = np.unique(grams[fits] * len(numbers) + words[starts + offset], return_inverse=True)[1]
        yield owners[starts], grams


def _occurrences(texts: int, owners: np.ndarray, grams: np.ndarray) -> sparse.csr_array:
    """A column for each k-th occurrence of each n-gram, so that a dot product is a clipped count."""
    pairs = np.sort(grams * texts + owners)
    earlier = np.arange(len(pairs)) - np.searchsorted(pairs, pairs)
    found, columns = np.unique(pairs // texts * len(pairs) + earlier, return_inverse=True)
    return sparse.csr_array((np.ones(len(pairs)), (pairs % texts, columns)), shape=(texts, len(found) + 1))


def distinct(texts: Sequence[str], n: int = 3) -> float | None:
    """Different n-grams over all n-grams, pooled over the texts. None if there are none."""
    *_, (_, grams) = _ngrams([text.split() for text in texts], n)
    return float((grams.max() + 1) / len(grams)) if len(grams) else None


def unshared_ngrams(texts: Sequence[str], n: int = 3) -> tuple[int, np.ndarray, np.ndarray]:
    """How many different n-grams there are; and for each text, how many of these no other has, and all of its own."""
    *_, (owners, grams) = _ngrams([text.split() for text in texts], n)
    held, holder = np.divmod(np.unique(grams * len(texts) + owners), len(texts))
    holders = np.bincount(held)
    unshared, counts = (np.bincount(each, minlength=len(texts)) for each in (holder[holders[held] == 1], owners))
    return len(holders), unshared, counts


def unigram_entropy(samples: Sequence[Sequence[Hashable]]) -> float | None:
    """The entropy of each sample's own token counts in nats, averaged over the samples."""
    shares = [np.array(list(Counter(tokens).values())) / len(tokens) for tokens in samples if len(tokens)]
    return float(np.mean([(share * np.log(1 / share)).sum() for share in shares])) if shares else None
