"""Comparing stored samples and readings with those of a rerun: exactly, or by what can be measured of each."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from care_eval.metrics.diversity import distinct, unigram_entropy
from care_eval.metrics.readings import Evaluator, is_english
from care_eval.metrics.scorers import Scorers, StoredReadings
from care_eval.models.codec import Codec, Detokenizer, packed_text
from care_eval.protocols.answers.marks import answers_of
from care_eval.study.cells import Cell
from care_eval.study.declarations.axis import in_words, without_defaults
from care_eval.study.declarations.task import Executor
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import ModelSpec, PromptSet
from care_eval.tasks.prompts import Prompt

Sample = dict[str, Any]
_COMPARED = {"token_ids": "tokens", "nfe": "NFE", "remasks": "remasks"}
# An earlier release did not count these, and its `flops` lack the plug-in's.
_WITH_PLUGIN = {"plugin_flops": "plug-in's own FLOPs", "plugin_share": "plug-in's share of the FLOPs", "flops": "FLOPs"}


def misspelt(codec: Detokenizer, prompts: list[Prompt], samples: list[Sample]) -> Iterator[str]:
    for prompt, sample in zip(prompts, samples, strict=True):
        text, kept = codec.continuation(prompt.prefix_ids, sample["token_ids"])
        canvas = sample["text"] if sample.get("canvas_text") is None else sample["canvas_text"]
        spelt = codec.whole(prompt.prefix_ids, sample["token_ids"]) if kept < len(sample["token_ids"]) else text
        whole = "canvas_text" not in sample or canvas == spelt
        if (text, kept) != (sample["text"], sample["text_tokens"]) or not whole:
            yield f"the text of prompt {prompt.prompt_id} is not what its tokens spell"
            return


def unequal(before: list[Sample], after: list[Sample], columns: Iterable[str] | None = None) -> Iterator[str]:
    names = _COMPARED | (_WITH_PLUGIN if all(old.get("plugin_flops") is not None for old in before) else {})
    for column in names if columns is None else columns:
        if wrong := [(old, new) for old, new in zip(before, after, strict=True) if old[column] != new[column]]:
            (old, new), count = wrong[0], f"{len(wrong)} of {len(after)} regenerated samples"
            values = "" if column == "token_ids" else f", with {old[column]} stored and {new[column]} counted"
            yield f"{count} differ in their {names[column]}, the first at prompt {old['prompt_id']}{values}"


def _measures(prompt: Prompt, sample: Sample) -> dict[str, float | None]:
    tokens = sample["token_ids"][: sample["text_tokens"]]
    return {
        "NFE": sample["nfe"],
        "remasks": sample["remasks"],
        "the plug-in's own FLOPs": sample.get("plugin_flops"),
        "length": len(tokens),
        "entropy": unigram_entropy([tokens]),
        "Distinct-3": distinct([sample["text"]]),
        "acceptance": is_english(sample["text"]),
        # The cheapest way to a perfect MAUVE is to hand in the references.
        "overlap with the reference": len(set(tokens) & set(prompt.reference_ids)),
    }


def _whole_canvas(codec: Codec, prompt: Prompt, sample: Sample) -> Sample:
    tokens = sample["token_ids"]
    return sample | {"text": packed_text(codec, prompt.prefix_ids, tokens), "text_tokens": len(tokens)}


def measured(
    shard: ScoreShard,
    prompts: list[Prompt],
    samples: list[Sample],
    codec: Detokenizer,
    evaluator: Evaluator,
    execute: Executor | None,
) -> pd.DataFrame:
    """A row per sample. An answer is marked only with an `execute`."""
    corpus = shard.prompts.corpus
    if shard.scoring.packed and isinstance(codec, Codec):
        samples = list(map(partial(_whole_canvas, codec), prompts, samples))
    measures = pd.DataFrame(map(_measures, prompts, samples), dtype=float)
    texts = [sample["text"] for sample in samples]
    if not corpus.info.asks:
        nll, tokens = evaluator.likelihoods([prompt.prefix for prompt in prompts], texts)
        measures["log perplexity"] = [a / b if b else math.nan for a, b in zip(nll, tokens, strict=True)]
    elif execute is not None and corpus.info.mark:
        docs = [json.loads(prompt.reference) for prompt in prompts]
        answers = [answer.text for answer in answers_of(shard, prompts, texts)]
        marks = corpus.info.mark(docs, answers, shard if corpus.info.keeps_marks else execute)
        measures["score"] = np.asarray(marks["score"], dtype=float)
    return measures


def paired(cell: Cell, prompts: list[Prompt], stored: pd.DataFrame, rerun: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The rows that `disagreements` takes, from two tables of `measured`."""
    axes = in_words(without_defaults(cell.axes))
    group = f"{cell.prompts.folder}/{cell.strategy}"
    result = f"{group} at {cell.steps} steps, {' and '.join(axes)}"
    place = {"group": group, "result": result, "seed": cell.prompts.seed}
    for metric in stored:
        for prompt, theirs, ours in zip(prompts, stored[metric], rerun[metric], strict=True):
            yield place | {"prompt_id": prompt.prompt_id, "metric": metric, "stored": theirs, "rerun": ours}


# An honest run is to fail so often, over all of its tests together.
_FALSE_ALARMS = 0.001
#: With fewer pairs an interval is too wide to exclude anything.
FEWEST_PAIRS = 8
_ROUNDING = 1e-9


def disagreements(pairs: pd.DataFrame) -> Iterator[str]:
    """`pairs` has a row per sample and `metric`, with its `stored` and `rerun` values, and where it belongs.

    Each `result` is tested alone, and each `group` of results together, which finds a small shift in all of them.
    Cells of one `seed` share their noise, so the unit is a seed's `prompt_id`.
    """
    tests = []
    for level in ("result", "group"):
        for (name, metric), rows in pairs.dropna().groupby([level, "metric"], sort=False):
            if level == "result" or rows["result"].nunique() > 1:
                tests.append((name, metric, rows.groupby(["seed", "prompt_id"])[["stored", "rerun"]].mean()))
    for name, metric, units in tests:
        gaps = units["stored"] - units["rerun"]
        if len(gaps) < FEWEST_PAIRS:
            continue
        reach = gaps.sem() * special.stdtrit(len(gaps) - 1, 1 - _FALSE_ALARMS / len(tests) / 2)
        if abs(gaps.mean()) > reach + _ROUNDING:
            rerun = units["rerun"].mean()
            yield (
                f"{name}: {metric} is {units['stored'].mean():.4g} in {len(gaps)} stored samples, "
                f"outside the rerun's interval of {rerun - reach:.4g} to {rerun + reach:.4g}"
            )


Arrays = dict[str, np.ndarray]
# These relative differences are allowed in one text's reading, and in the summed log-likelihood.
_IN_FLOAT32 = 1e-3, 1e-4
_IN_ANY_PRECISION = 0.1, 0.01


class Rereader(Scorers):
    """Reads with the verifier's models, and passes on the stored readings, so that each is seen where it is used."""

    def __init__(
        self, own: ScoreShard, store: StorePaths, theirs: Scoring, their_store: StorePaths, exact: bool, run_code: bool
    ) -> None:
        super().__init__(own.scoring.evaluator, own.scoring.featurizer, store, run_code)
        self._source = own.prompts, store
        self._their_scoring, self._theirs = theirs, StoredReadings(theirs, their_store)
        self._exact, self._compares = exact, True
        self.faults: list[str] = []
        self.skipped: set[str] = set()
        self.texts_read = 0

    def source_of(self, prompts: PromptSet, store: StorePaths) -> tuple[PromptSet, StorePaths]:
        """The source is the verifier's own, since no path that the checked files name is opened."""
        return self._source

    @contextmanager
    def own_texts(self) -> Iterator[None]:
        """Within this it reads texts that have no stored reading, with the models that it has loaded."""
        self._compares = False
        try:
            yield
        finally:
            self._compares = True

    def stored(self, kind: str, model: ModelSpec, texts: list[list[str]], compute: Callable[[], Arrays]) -> Arrays:
        if not self._compares:
            return compute()
        scoring = self._their_scoring
        theirs = {"likelihoods": scoring.evaluator, "features": scoring.featurizer, "bertscore": scoring.featurizer}
        stored = self._theirs.stored(kind, theirs.get(kind, model), texts, compute)
        if kind == "grammar":
            self.skipped.add("The grammar marks, since a server that the run names is never called.")
        elif kind == "executions" and not self._run_code:
            self.skipped.add("The outcomes of the generated programs, which need --allow_code_execution.")
        else:
            fresh = super().stored(kind, model, texts, compute)
            # A scorer that is held to float32 reads alike on any device.
            tolerances = _IN_FLOAT32 if self._exact or model.dtype == "float32" else _IN_ANY_PRECISION
            self.faults += (f"the stored {kind} {said}" for said in _unlike(stored, fresh, *tolerances))
            self.texts_read += len(texts[-1])
        return stored


def _unlike(stored: Arrays, fresh: Arrays, each: float, summed: float) -> Iterator[str]:
    for name, ours in fresh.items():
        theirs = stored[name]
        if theirs.shape != ours.shape:
            yield f"have the shape {theirs.shape}, and not {ours.shape}"
            return
        if ours.dtype.kind == "f":
            gap, size = (np.linalg.norm(side.reshape(len(ours), -1), axis=1) for side in (theirs - ours, ours))
            # A text that is all but certain has a reading near 0, and NaN must count as a difference.
            differs = ~(gap <= each * np.maximum(size, 1))
        else:
            differs = theirs != ours
        if differs.any():
            yield f"({name}) of {differs.sum()} of {len(ours)} texts are not what a rerun gives"
            return
        if name == "nll" and abs(theirs.sum() - ours.sum()) > summed * max(ours.sum(), 1):
            yield f"add up to {theirs.sum():.6g} nats, but a rerun gives {ours.sum():.6g}"
