"""How much one text repeats another: ROUGE, BLEU and BERTScore."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from care_eval.metrics.networks import NetworkFeaturizer

# The layer that the bert-score package reads, by the depth of a RoBERTa.
_BERTSCORE_LAYERS = {24: 17, 12: 10}


def rouge(text: str, reference: str) -> dict[str, float]:
    """F-measures, on stemmed words."""
    from rouge_score.rouge_scorer import RougeScorer

    scores = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(reference, text)
    return {name: float(score.fmeasure) for name, score in scores.items()}


def bleu(text: str, reference: str) -> float:
    """Of order 4 on 13a tokens, unsmoothed, from 0 to 1."""
    from sacrebleu.metrics import BLEU

    return min(1.0, float(BLEU(smooth_method="none").corpus_score([text], [[reference]]).score) / 100)


def bertscores(network: "NetworkFeaturizer", texts: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """F1 of greedy cosine matching, without weights or rescaling. Special tokens can be matched, but do not count."""
    import torch

    @torch.inference_mode()
    def states(text: str) -> torch.Tensor:
        ids = network.tokenizer(text.strip(), truncation=True, max_length=network.max_tokens, return_tensors="pt")
        layers = network.body(
            input_ids=ids["input_ids"].to(network.body.device), output_hidden_states=True
        ).hidden_states
        return torch.nn.functional.normalize(layers[_BERTSCORE_LAYERS.get(len(layers) - 1, -1)][0].float(), dim=-1)

    def f1(text: str, reference: str) -> float:
        similarity = states(text) @ states(reference).T
        precision, recall = (float(similarity.amax(dim=side)[1:-1].mean()) for side in (1, 0))
        return 2 * precision * recall / (precision + recall)

    return np.array([f1(a, b) if a.strip() and b.strip() else 0.0 for a, b in zip(texts, references, strict=True)])
