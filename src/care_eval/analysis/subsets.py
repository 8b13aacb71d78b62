"""What k of an item's n answers achieve, as the exact mean over all subsets, for each k from 1 to n.

Subsets are counted with polynomials: the coefficient of x^k is the number of ways to draw k answers.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache

import numpy as np

#: The subsets of more answers are too many for a float.
MOST_ANSWERS = 1024


def pass_at_k(marks: Sequence[float]) -> np.ndarray:
    """The chance that one of the k is right (Chen et al. 2021)."""
    return np.asarray(1 - _subsets(len(marks) - int(sum(marks)), len(marks))[1:] / _subsets(len(marks))[1:])


def vote(results: Sequence[Hashable], marks: Sequence[float]) -> np.ndarray:
    """The mean mark of an answer with the commonest result. Ties are split, and the result None casts no vote."""
    groups = defaultdict(list)
    for result, mark in zip(results, marks, strict=True):
        groups[result].append(mark)
    blank, total = groups.pop(None, []), np.zeros(len(marks) + 1)
    if any(blank):
        total += np.mean(blank) * _subsets(len(blank), len(marks))
    for result, own in groups.items():
        if any(own):
            rivals = sorted(len(other) for name, other in groups.items() if name != result)
            total += np.mean(own) * _wins(len(own), rivals, len(marks))
    return np.asarray(total[1:] / _subsets(len(marks))[1:])


def _wins(size: int, rivals: Sequence[int], answers: int) -> np.ndarray:
    """In how many subsets a result wins that `size` of the `answers` have. `rivals` are the other results' sizes."""
    wins = np.zeros(answers + 1)
    for votes in range(1, size + 1):
        strong = tuple(rival for rival in rivals if rival >= votes)
        harmless = _subsets(answers - size - sum(strong))
        others = np.convolve(_held_off(votes, strong), harmless)
        wins[votes : votes + len(others)] += _subsets(size)[votes] * others
    return wins


@lru_cache(maxsize=2**14)
def _held_off(votes: int, rivals: tuple[int, ...]) -> np.ndarray:
    """The ways to draw from the rivals so that none has more than `votes`. One with t ties counts 1 / (1 + t)."""
    length = sum(rivals) + 1
    by_ties = np.zeros((len(rivals) + 1, length))
    by_ties[0, 0] = 1
    for rival in rivals:
        before, by_ties = by_ties, np.zeros_like(by_ties)
        for drawn in range(votes):
            by_ties[:, drawn:] += _subsets(rival)[drawn] * before[:, : length - drawn]
        by_ties[1:, votes:] += _subsets(rival)[votes] * before[:-1, : length - votes]
    return np.asarray(1 / np.arange(1, len(rivals) + 2) @ by_ties)


@cache
def _subsets(answers: int, up_to: int | None = None) -> np.ndarray:
    """How many there are of each size from 0 on."""
    return np.array([math.comb(answers, k) for k in range((up_to or answers) + 1)], dtype=float)
