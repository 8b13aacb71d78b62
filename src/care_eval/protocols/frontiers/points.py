"""A frontier's point: the entropy and likelihood of each whole canvas, with no filter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from care_eval.metrics.diversity import unigram_entropy
from care_eval.metrics.readings import Likelihoods


def frontier_columns(token_ids: Sequence[Sequence[int]], likelihoods: Likelihoods) -> dict[str, Any]:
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
