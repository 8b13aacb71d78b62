"""Decoys: texts that are plainly bad, made from a study's references. They show what each metric fails to see."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

COMMON_WORDS, CYCLE_WORDS = 32, 4

#: The words of each text, or its token ids.
Rows = Sequence[Sequence[Any]]


def common_words(rows: Rows) -> list[list[Any]]:
    """Each word is drawn alone from the commonest ones, by their frequency."""
    common = Counter(chain(*rows)).most_common(COMMON_WORDS)
    words, rng = [word for word, count in common for _ in range(count)], np.random.default_rng(0)
    return [[words[place] for place in rng.integers(len(words), size=len(row))] for row in rows]


def copied_half(rows: Rows) -> list[list[Any]]:
    return [_repeated(row, (len(row) + 1) // 2) for row in rows]


def short_cycle(rows: Rows) -> list[list[Any]]:
    return [_repeated(row, CYCLE_WORDS) for row in rows]


def _repeated(row: Sequence[Any], first: int) -> list[Any]:
    return list(islice(cycle(row[:first]), len(row)))


DECOYS: dict[str, Callable[[Rows], list[list[Any]]]] = {
    "common words": common_words,
    "copied half": copied_half,
    "cycle": short_cycle,
}


def decoy_texts(name: str, references: Sequence[str]) -> list[str]:
    """Each has as many words as its reference, and joins the prompt as that does."""
    made = DECOYS[name]([reference.split() for reference in references])
    spaces = (reference[: len(reference) - len(reference.lstrip())] for reference in references)
    return [space + " ".join(words) for space, words in zip(spaces, made, strict=True)]
