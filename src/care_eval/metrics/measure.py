"""All metrics of one set of generated texts, with a note for whatever a reader should know."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from care_eval.metrics import diversity
from care_eval.metrics.diversity import distinct, self_bleu, self_bleu_sums, unigram_entropy, unshared_ngrams
from care_eval.metrics.mauve_score import KMEANS_SEEDS, mauve_score
from care_eval.metrics.readings import Evaluator, Featurizer, Likelihoods, is_empty, is_english
from care_eval.notes import note
from care_eval.study.bounds import MAUVE_NOISY_BELOW
from care_eval.study.declarations.metric import columns_of, metrics_of

_SENTENCE_END = re.compile(r"""[.!?]['"”’)\]]*\s*$""")
# A difference in endings is flagged when it is this large and unlikely to be chance.
_ENDING_GAP, _ENDING_P = 0.1, 0.01
_LENGTH_RATIO = 0.8


@dataclass(frozen=True)
class Texts:
    """Continuations with their readings; every field has a row per text."""

    text: np.ndarray
    token_ids: np.ndarray
    nll: np.ndarray
    tokens: np.ndarray
    last: np.ndarray
    pooled: np.ndarray

    @classmethod
    def read(
        cls,
        prefixes: Sequence[str],
        texts: Sequence[str],
        token_ids: Sequence[Sequence[int]],
        evaluator: Evaluator,
        featurizer: Featurizer,
    ) -> Self:
        text, ids = (np.fromiter(column, dtype=object, count=len(texts)) for column in (texts, token_ids))
        return cls(text, ids, *evaluator.likelihoods(prefixes, texts), *featurizer.features(texts))

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def accepted(self) -> np.ndarray:
        return np.array([is_english(text) for text in self.text], dtype=bool)

    @cached_property
    def filled(self) -> np.ndarray:
        return np.array([not is_empty(text) for text in self.text], dtype=bool)

    @property
    def perplexity(self) -> float | None:
        return Likelihoods(self.nll, self.tokens).perplexity


class Measurer:
    """Measures many cells against one set of references."""

    def __init__(self, references: Texts, other_features: np.ndarray | None, buckets: int, quick: bool = False) -> None:
        """Without the features of other human texts, `mauve_human` sets half the references against the rest."""
        self._references, self._others, self._buckets = references, other_features, buckets
        self._quick, self._mauve = quick, partial(mauve_score, buckets=buckets, quick=quick)
        self._human: dict[bytes, tuple[dict[str, Any], list[str]]] = {}

    def measure(self, generated: Texts) -> tuple[dict[str, Any], list[str]]:
        """The metric columns and the notes. Text i belongs to reference i if both sides have as many."""
        accepted, filled = generated.accepted, generated.filled
        kept, own = generated[accepted], self._own_references(accepted)
        references = self._references[own]

        mauve = self._mauve(kept.last, references.last)
        pooled = unfiltered = mauve
        if not np.array_equal(kept.last, kept.pooled):
            pooled = self._mauve(kept.pooled, references.pooled)
        if (filled != accepted).any():
            sides = generated.last[filled], self._references.last[self._own_references(filled)]
            unfiltered = self._mauve(*sides)
        if own.tobytes() not in self._human:
            self._human[own.tobytes()] = self._human_columns(own)
        human, human_notes = self._human[own.tobytes()]

        columns = {
            "n": len(generated),
            "n_accepted": len(kept),
            "n_empty": int((~filled).sum()),
            "n_references": len(references),
            "acceptance": len(kept) / len(generated),
            "mauve": mauve.value,
            "mauve_sd": mauve.spread,
            "mauve_pooled": pooled.value,
            "mauve_unfiltered": unfiltered.value,
            "mauve_buckets": self._buckets,
            "mauve_seeds": " ".join(map(str, KMEANS_SEEDS)),
            **_text_columns(kept),
            "ppl_tokens": int(kept.tokens.sum()),
            **human,
        }
        # Without references, every note on a missing MAUVE or human value would have that one cause.
        has_references = bool(self._references.filled.any())
        notes = _count_notes(columns, mauve.reason if has_references else "")
        if self._quick and unfiltered.value is not None:
            notes.append(note("quick_mauve"))
        if not has_references:
            notes.append(note("no_references"))
        if len(kept):
            notes += _null_notes(columns, with_human=has_references)
        if len(kept) and has_references:
            notes += human_notes + _mismatch_notes(kept, references)
        return columns, notes

    def measure_decoy(self, decoy: Texts) -> dict[str, float | None]:
        """Text i is made from reference i, which would flatter its MAUVE. So that is against other documents, as the
        references' own is, wherever there are as many.
        """
        own = self._own_references(decoy.accepted)
        human = self._references.last[own]
        if self._others is not None and len(self._others) >= len(human):
            human = self._others[: len(human)]
        mauve = self._mauve(human, decoy.last[own])
        return {"mauve": mauve.value, "mauve_sd": mauve.spread, **_text_columns(decoy[own])}

    def _own_references(self, rows: np.ndarray) -> np.ndarray:
        """Marks the references of these texts, or all of them if the texts have none of their own."""
        filled = self._references.filled
        return filled & rows if len(rows) == len(filled) else filled

    def _human_columns(self, own: np.ndarray) -> tuple[dict[str, Any], list[str]]:
        references, notes = self._references[own], list[str]()
        if self._others is None:
            halves = np.array_split(np.random.default_rng(0).permutation(len(references)), 2)
            mauve = self._mauve(references.last[halves[0]], references.last[halves[1]])
            notes.append(note("halved_references"))
        else:
            others = self._others[: len(references)]
            mauve = self._mauve(others, references.last)
            if len(others) < len(references):
                notes.append(note("few_other_documents", documents=len(others)))
        if mauve.value is None:
            notes = [note("no_mauve", name="mauve_human", reason=mauve.reason)]
        return {"mauve_human": mauve.value, **_text_columns(references, human=True)}, notes


def self_bleu_of(texts: Texts) -> float | None:
    return self_bleu(texts.text.tolist())


def distinct_of(texts: Texts) -> float | None:
    return distinct(texts.text.tolist())


def entropy_of(texts: Texts) -> float | None:
    return unigram_entropy(texts.token_ids.tolist())


def ratio_without_each(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """This and the next four give a metric with each text left out in turn, in about the metric's own time."""
    return np.asarray((numerators.sum() - numerators) / (denominators.sum() - denominators))


def perplexity_without_each(texts: Texts) -> np.ndarray:
    return np.exp(ratio_without_each(texts.nll, texts.tokens))


def entropy_without_each(texts: Texts) -> np.ndarray:
    own = np.array([unigram_entropy([ids]) or 0 for ids in texts.token_ids])
    return ratio_without_each(own, np.array([len(ids) > 0 for ids in texts.token_ids], dtype=int))


def self_bleu_without_each(texts: Texts) -> np.ndarray:
    sums, others = self_bleu_sums(texts.text.tolist()), len(texts) - 1
    return np.asarray((sums.sum() / 2 - sums) / (others * (others - 1)))


def distinct_without_each(texts: Texts) -> np.ndarray:
    different, unshared, counts = unshared_ngrams(texts.text.tolist())
    return np.asarray((different - unshared) / (counts.sum() - counts))


def _text_columns(texts: Texts, human: bool = False) -> dict[str, float | None]:
    columns: dict[str, float | None] = {}
    for metric in metrics_of("texts"):
        if metric.compute and (column := metric.human_column if human else metric.column):
            value = metric.compute(texts) if len(texts) else None
            columns[column] = None if value is None or math.isnan(value) else float(value)
    share = _sentence_final(texts) / len(texts) if len(texts) else None
    return columns | {"sentence_final_human" if human else "sentence_final": share}


def _sentence_final(texts: Texts) -> int:
    return sum(bool(_SENTENCE_END.search(text)) for text in texts.text)


def _count_notes(columns: dict[str, Any], why_no_mauve: str) -> list[str]:
    total, accepted, empty = columns["n"], columns["n_accepted"], columns["n_empty"]
    notes: list[str] = []
    if accepted < total:
        notes.append(note("filtered", accepted=accepted, empty=empty, foreign=total - accepted - empty))
    if accepted == 0:
        notes.append(note("all_rejected"))
    elif why_no_mauve:
        notes.append(note("no_mauve", name="MAUVE", reason=why_no_mauve))
    fewest = min(accepted, columns["n_references"])
    if columns["mauve_unfiltered"] is not None and fewest < MAUVE_NOISY_BELOW:
        notes.append(note("noisy_mauve", texts=fewest, needed=MAUVE_NOISY_BELOW))
    if accepted > diversity.SELF_BLEU_TEXTS:
        notes.append(note("estimated_self_bleu", texts=diversity.SELF_BLEU_TEXTS))
    return notes


def _null_notes(columns: dict[str, Any], with_human: bool) -> list[str]:
    return [
        note("no_value", column=column, needs=metric.needs)
        for metric in metrics_of("texts")
        for column in (columns_of([metric.column]) if with_human else [metric.column])
        if metric.compute and metric.needs and columns[column] is None
    ]


def _mismatch_notes(generated: Texts, references: Texts) -> list[str]:
    """Differences that MAUVE reacts to far more than a reader would."""
    if not len(references):
        return []
    notes, sides = list[str](), (generated, references)
    table = [[_sentence_final(side), len(side) - _sentence_final(side)] for side in sides]
    shares = [row[0] / sum(row) for row in table]
    # Features that weigh all of a text alike, as ngram's do, are not moved by its ending.
    sees_endings = not np.array_equal(generated.last, generated.pooled)
    if sees_endings and abs(shares[0] - shares[1]) >= _ENDING_GAP and _fisher_p(table) < _ENDING_P:
        notes.append(note("endings_differ", texts=shares[0], references=shares[1]))
    lengths = [float(side.tokens.mean()) for side in sides]
    if min(lengths) < _LENGTH_RATIO * max(lengths):
        notes.append(note("lengths_differ", texts=lengths[0], references=lengths[1]))
    return notes


def _fisher_p(table: list[list[int]]) -> float:
    # It is imported late, since it takes a second, and most jobs never get here.
    from scipy.stats import fisher_exact

    return float(fisher_exact(table).pvalue)
