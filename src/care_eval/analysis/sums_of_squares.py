"""The arithmetic of the ANOVA, on arrays with an axis for each factor. Its time grows as the number of cells."""

import math
from collections.abc import Collection
from itertools import product

import numpy as np


def type_two_sum(means: np.ndarray, counts: np.ndarray, effect: Collection[int]) -> float:
    """What the effect of these axes adds to all effects that do not contain it. Every cell needs a value or more."""
    terms = [frozenset(np.flatnonzero(chosen).tolist()) for chosen in product((False, True), repeat=means.ndim)]
    others = [term for term in terms if not term.issuperset(effect)]
    added = _residuals(means, counts, others) - _residuals(means, counts, [*others, frozenset(effect)])
    return float((added**2).sum())


def _residuals(means: np.ndarray, counts: np.ndarray, terms: list[frozenset[int]]) -> np.ndarray:
    """Of the weighted least squares over the cells. With each term, `terms` has all of its parts.

    The terms that hold the longest axis are fitted for each of its levels alone, so no matrix grows with its square.
    """
    longest = int(np.argmax(means.shape))
    values, weights = (np.moveaxis(each, longest, 0).reshape(means.shape[longest], -1, 1) for each in (means, counts))
    weights, sizes = np.sqrt(weights), {axis: size for axis, size in enumerate(means.shape) if axis != longest}

    def design(chosen: list[frozenset[int]]) -> np.ndarray:
        """(levels, the other axes' cells, columns)"""
        columns = (_columns(term, sizes) for term in chosen)
        return weights * np.hstack([np.empty((values.shape[1], 0)), *columns])

    own = np.linalg.qr(design([term for term in terms if longest in term])).Q
    joined = np.concatenate([weights * values, design([t for t in terms if t | {longest} not in terms])], axis=2)
    rest = (joined - own @ (own.swapaxes(1, 2) @ joined)).reshape(means.size, -1)
    shared = np.linalg.qr(rest[:, 1:]).Q
    return np.asarray(rest[:, 0] - shared @ (shared.T @ rest[:, 0]))


def _columns(term: frozenset[int], sizes: dict[int, int]) -> np.ndarray:
    """A row for each cell of these axes, and a column for each of the term's degrees of freedom."""
    columns: np.ndarray = np.ones((1, 1))
    for axis, size in sizes.items():
        columns = np.kron(columns, np.eye(size)[:, 1:] if axis in term else np.ones((size, 1)))
    return columns


def contrasts_of(blocks: np.ndarray, effect: Collection[int]) -> np.ndarray:
    """A row for each block, with the part of its cells that belongs to the effect. The first axis is the blocks'."""
    for axis, size in enumerate(blocks.shape[1:]):
        mean = blocks.mean(axis=axis + 1, keepdims=True)
        blocks = blocks - mean if axis in effect else mean * math.sqrt(size)
    return blocks.reshape(len(blocks), -1)
