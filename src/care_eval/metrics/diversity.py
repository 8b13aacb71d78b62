"""Self-BLEU, Distinct-n and unigram entropy. Words are separated by white space."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy import sparse

_BLEU_ORDER = 4
# What NLTK's smoothing method 1 puts in the place of zero matches.
_SMOOTHING = 0.1
_PAIRS_AT_ONCE = 2**22


def self_bleu(texts: Sequence[str]) -> float | None:
    """The mean of NLTK's BLEU-4, smoothing method 1, over ordered pairs. None for fewer than two texts."""
    if len(texts) < 2:
        return None
    words = [text.split() for text in texts]
    lengths = np.array([len(text) for text in words])
    occurrences = [_occurrences(len(texts), *found) for found in _ngrams(words, _BLEU_ORDER)]
    total = 0.0
    for rows in np.array_split(np.arange(len(texts)), len(texts) ** 2 // _PAIRS_AT_ONCE + 1):
        own = lengths[rows, None]
        matches = [(table[rows] @ table.T).toarray() for table in occurrences]  # (hypothesis, reference)
        log_precision = sum(
            np.log(np.maximum(count, _SMOOTHING) / np.maximum(own - n, 1)) for n, count in enumerate(matches)
        )
        log_brevity = np.minimum(1 - lengths / np.maximum(own, 1), 0)
        bleu = np.exp(log_brevity + log_precision / _BLEU_ORDER) * (matches[0] > 0)
        bleu[np.arange(len(rows)), rows] = 0
        total += float(bleu.sum())
    return total / (len(texts) * (len(texts) - 1))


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


def unigram_entropy(samples: Sequence[Sequence[Hashable]]) -> float | None:
    """The entropy of each sample's own token counts in nats, averaged over the samples."""
    shares = [np.array(list(Counter(tokens).values())) / len(tokens) for tokens in samples if len(tokens)]
    return float(np.mean([(share * np.log(1 / share)).sum() for share in shares])) if shares else None
