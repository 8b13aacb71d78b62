"""A first-order Markov chain over a corpus's commonest words: the known truth behind `markov`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from care_eval.errors import UserError
from care_eval.models.resources import one_thread
from care_eval.store.files import read_table, write_table
from care_eval.tasks.prompts import Prompt

VOCABULARY_SIZE = 256
# One pseudo-count per row, spread over all words, makes every text possible and the chain ergodic.
_PSEUDO_COUNT = 1.0
_WORD = re.compile(r"[a-z]+(?:'[a-z]+)?|[.,]")


@dataclass(frozen=True, eq=False)
class Chain:
    words: tuple[str, ...]
    transitions: NDArray[np.float64]  # (from, to)

    @classmethod
    def fit(cls, documents: Callable[[], Iterable[str]], size: int = VOCABULARY_SIZE) -> Self:
        """Count neighbouring pairs of the `size` commonest words. Reads the documents twice."""
        frequency: Counter[str] = Counter()
        for text in documents():
            frequency.update(_WORD.findall(text.lower()))
        words = tuple(sorted(frequency, key=lambda word: (-frequency[word], word))[:size])
        if len(words) < 2:
            raise UserError("markov needs a corpus with at least two different English words. Give more text.")
        ids = {word: number for number, word in enumerate(words)}
        counts = np.full((len(words), len(words)), _PSEUDO_COUNT / len(words))
        pairs: Counter[tuple[int | None, int | None]] = Counter()
        for text in documents():
            pairs.update(pairwise(map(ids.get, _WORD.findall(text.lower()))))
        for pair, count in pairs.items():
            if None not in pair:
                counts[pair] += count
        return cls(words, counts / counts.sum(axis=1, keepdims=True))

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        write_table(path, pa.table({"word": self.words, "transitions": self.transitions.tolist()}), provenance)

    @classmethod
    def load(cls, path: Path) -> Self:
        table, _ = read_table(path)
        return cls(tuple(table["word"].to_pylist()), np.stack(table["transitions"].to_numpy()))

    @cached_property
    def stationary(self) -> NDArray[np.float64]:
        size = len(self.words)
        # pi (I - P + 1) = 1 has the stationary distribution as its only solution.
        # On one thread, or its last digits would depend on the machine's cores.
        with one_thread():
            return np.linalg.solve((np.eye(size) - self.transitions + 1).T, np.ones(size)).astype(np.float64)

    @cached_property
    def bigrams(self) -> NDArray[np.float64]:
        """The true distribution of neighbouring pairs."""
        return self.stationary[:, None] * self.transitions

    @lru_cache(maxsize=8)  # noqa: B019 - a chain is small
    def visits(self, steps: int) -> NDArray[np.float64]:
        """(start, word): how often a word is expected among the first `steps` words of a walk, the start included."""
        # The sum S of the first powers of P solves (I - P + pi) S = I - P^steps + steps * pi.
        identity, limit = np.eye(len(self.words)), self.stationary
        with one_thread():
            sides = identity - np.linalg.matrix_power(self.transitions, steps) + steps * limit
            return np.linalg.solve(identity - self.transitions + limit, sides).astype(np.float64)

    @property
    def perplexity(self) -> float:
        """The exponential of the entropy rate."""
        return float(np.exp(-(self.bigrams * np.log(self.transitions)).sum()))

    def draw_prompt(self, seed: int, prompt_id: int, prefix_tokens: int, generate_tokens: int) -> Prompt:
        cumulative, ids = self.stationary.cumsum(), []
        for uniform in np.random.default_rng([seed, prompt_id]).random(prefix_tokens + generate_tokens):
            ids.append(min(int(cumulative.searchsorted(uniform)), len(self.words) - 1))
            cumulative = self._cumulative[ids[-1]]
        prefix, reference = ids[:prefix_tokens], ids[prefix_tokens:]
        return Prompt(prompt_id, self._text(prefix).lstrip(), prefix, self._text(reference), reference)

    @cached_property
    def _cumulative(self) -> NDArray[np.float64]:
        return self.transitions.cumsum(axis=1)

    def continuation(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> tuple[str, int]:
        return self._text(ids), len(ids)

    def whole(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
        return self._text(ids)

    def encode(self, text: str) -> list[int]:
        return [self._ids[word] for word in text.split()]

    def read(self, text: str) -> list[int]:
        """As `encode`, for a text as people write it."""
        words = _WORD.findall(text.lower())
        if unknown := [word for word in words if word not in self._ids]:
            raise UserError(f"markov knows only {len(self.words)} common words, and not {unknown[0]!r}. Use others.")
        return self.encode(" ".join(words))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def _text(self, ids: Sequence[int]) -> str:
        return "".join(f" {self.words[token]}" for token in ids)
