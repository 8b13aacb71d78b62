"""A frontier: its points, and the piecewise-linear curve through them, which is never extrapolated."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from care_eval.metrics.diversity import unigram_entropy
from care_eval.metrics.readings import Likelihoods


def frontier_columns(token_ids: Sequence[Sequence[int]], likelihoods: Likelihoods) -> dict[str, Any]:
    """A frontier's point: the entropy and likelihood of each whole canvas, with no filter."""
    entropies, (nll, tokens) = [unigram_entropy([ids]) or 0.0 for ids in token_ids], likelihoods
    return {
        "canvas_entropy": float(np.mean(entropies)),
        "gen_ppl": likelihoods.perplexity,
        "sample_entropy": entropies,
        "sample_nll": nll.tolist(),
        "sample_tokens": tokens.tolist(),
    }


def human_band(token_ids: Sequence[Sequence[int]], likelihoods: Likelihoods) -> dict[str, Any]:
    point = frontier_columns(token_ids, likelihoods)
    low, high = np.quantile(point["sample_entropy"], [0.25, 0.75]).tolist()
    values = {"entropy": point["canvas_entropy"], "entropy_q1": low, "entropy_q3": high, "gen_ppl": point["gen_ppl"]}
    return {f"human_{name}": value for name, value in values.items()}


class Curve(NamedTuple):
    entropy: np.ndarray
    ppl: np.ndarray

    @classmethod
    def through(cls, entropy: np.ndarray, ppl: np.ndarray) -> "Curve":
        known = np.isfinite(entropy) & np.isfinite(ppl)
        order = np.argsort(entropy[known], kind="stable")
        return cls(entropy[known][order], ppl[known][order])

    def ppl_at(self, entropy: float) -> float:
        """The curve is linear in perplexity, not in its logarithm. Of points with equal entropy the first counts."""
        for (h0, p0), (h1, p1) in pairwise(zip(self.entropy, self.ppl, strict=True)):
            if h0 <= entropy <= h1:
                return float(p0 if h0 == h1 else p0 + (entropy - h0) / (h1 - h0) * (p1 - p0))
        return math.nan

    def entropies_at(self, ppl: float) -> list[float]:
        """Every entropy at which the curve has that perplexity, from low to high."""
        found = set()
        for (h0, p0), (h1, p1) in pairwise(zip(self.entropy, self.ppl, strict=True)):
            if min(p0, p1) <= ppl <= max(p0, p1):
                found.add(float(h1 if ppl == p1 else h0 + (ppl - p0) / (p1 - p0) * (h1 - h0)))
        return sorted(found)

    def entropy_at(self, ppl: float) -> float:
        return max(self.entropies_at(ppl), default=math.nan)


class Gaps(NamedTuple):
    """A's perplexity minus B's, over the entropies that both reach within a band."""

    start: float
    end: float
    least: float
    most: float

    @property
    def verdict(self) -> str:
        if math.isnan(self.start):
            return "no overlap"
        if self.least == self.most == 0:
            return "tie"
        return "a dominates" if self.most < 0 else "b dominates" if self.least > 0 else "neither"


def gaps(a: Curve, b: Curve, band: tuple[float, float] = (-math.inf, math.inf)) -> Gaps:
    """The bounds are exact, since the difference is linear between the points of either curve."""
    if min(len(a.entropy), len(b.entropy)) > 1:
        start, end = max(band[0], a.entropy[0], b.entropy[0]), min(band[1], a.entropy[-1], b.entropy[-1])
        if start <= end:
            places = [start, end, *(h for h in (*a.entropy, *b.entropy) if start < h < end)]
            differences = [a.ppl_at(h) - b.ppl_at(h) for h in places]
            return Gaps(float(start), float(end), min(differences), max(differences))
    return Gaps(math.nan, math.nan, math.nan, math.nan)
