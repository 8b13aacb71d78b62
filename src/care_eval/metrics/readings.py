"""What is read from texts without a network: the English filter, likelihoods under the chain, and word pairs."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from care_eval.models.chain import Chain
from care_eval.records.boundaries import BOUNDARY

NGRAM_FEATURES = 1024
#: mauve-text's limit, kept so that scores compare with published ones.
MAX_FEATURE_TOKENS = 1024
MIN_ASCII_PERCENT = 85
MAX_CJK_PERCENT = 2
# Hangul, CJK radicals, punctuation, kana and ideographs, and their compatibility and full-width forms.
_CJK = re.compile(
    "[\u1100-\u11ff\u2e80-\u9fff\ua960-\ua97f\uac00-\ud7ff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U000323af]"
)


def is_empty(text: str) -> bool:
    return not text.strip()


def is_english(text: str) -> bool:
    """At least 85% ASCII and at most 2% CJK characters. An empty text is rejected."""
    if is_empty(text):
        return False
    text = text.replace(BOUNDARY, "")
    mostly_ascii = 100 * len(text.encode("ascii", errors="ignore")) >= MIN_ASCII_PERCENT * len(text)
    return mostly_ascii and 100 * len(_CJK.findall(text)) <= MAX_CJK_PERCENT * len(text)


class Likelihoods(NamedTuple):
    """Per text: the negative log-likelihood in nats, and the tokens that it covers."""

    nll: np.ndarray
    tokens: np.ndarray

    @property
    def perplexity(self) -> float | None:
        """Weighted by token."""
        return float(np.exp(self.nll.sum() / self.tokens.sum())) if self.tokens.any() else None


class Features(NamedTuple):
    """(texts, width): the last token's hidden state, and the mean over tokens. Zero for an empty text."""

    last: np.ndarray
    pooled: np.ndarray


class Evaluator(Protocol):
    def likelihoods(self, prefixes: Sequence[str], texts: Sequence[str]) -> Likelihoods: ...


class Featurizer(Protocol):
    def features(self, texts: Sequence[str]) -> Features: ...


@dataclass(frozen=True)
class ChainEvaluator:
    chain: Chain

    def likelihoods(self, prefixes: Sequence[str], texts: Sequence[str]) -> Likelihoods:
        nll, tokens = np.zeros(len(texts)), np.zeros(len(texts), dtype=np.int64)
        for row, (prefix, text) in enumerate(zip(prefixes, texts, strict=True)):
            context, words = self.chain.encode(prefix)[-1:], self.chain.encode(text)
            path = context + words
            nll[row] = -np.log(self.chain.transitions[path[:-1], path[1:]]).sum()
            if words and not context:
                nll[row] -= np.log(self.chain.stationary[words[0]])
            tokens[row] = len(words)
        return Likelihoods(nll, tokens)


class NgramFeaturizer:
    """Hashed counts of word pairs. With single words mixed in, shuffled text would pass for real."""

    def features(self, texts: Sequence[str]) -> Features:
        counts = np.zeros((len(texts), NGRAM_FEATURES), dtype=np.float32)
        for row, text in enumerate(texts):
            hashes = [zlib.crc32(f"{first} {second}".encode()) for first, second in pairwise(text.split())]
            np.add.at(counts[row], np.array(hashes, dtype=np.int64) % NGRAM_FEATURES, 1)
        return Features(counts, counts)
