"""Setting stored samples beside regenerated ones: token by token, or by what can be measured of each."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from care_eval.metrics.diversity import distinct, unigram_entropy
from care_eval.metrics.readings import Evaluator, is_english
from care_eval.models.codec import Detokenizer
from care_eval.protocols.answers.marks import answers_of
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.study.cells import Cell
from care_eval.study.declarations.axis import in_words, without_defaults
from care_eval.study.declarations.task import Executor
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import Corpus
from care_eval.tasks.prompts import Prompt

Sample = dict[str, Any]
_COMPARED = {"token_ids": "tokens", "nfe": "NFE", "remasks": "remasks"}


def misspelt(codec: Detokenizer, prompts: list[Prompt], samples: list[Sample]) -> Iterator[str]:
    for prompt, sample in zip(prompts, samples, strict=True):
        text, kept = codec.continuation(prompt.prefix_ids, sample["token_ids"])
        canvas = sample["text"] if sample.get("canvas_text") is None else sample["canvas_text"]
        spelt = codec.whole(prompt.prefix_ids, sample["token_ids"]) if kept < len(sample["token_ids"]) else text
        whole = "canvas_text" not in sample or canvas == spelt
        if (text, kept) != (sample["text"], sample["text_tokens"]) or not whole:
            yield f"the text of prompt {prompt.prompt_id} is not what its tokens spell"
            return


def unequal(before: list[Sample], after: list[Sample], columns: Iterable[str] = tuple(_COMPARED)) -> Iterator[str]:
    for column in columns:
        if wrong := [(old, new) for old, new in zip(before, after, strict=True) if old[column] != new[column]]:
            (old, new), count = wrong[0], f"{len(wrong)} of {len(after)} regenerated samples"
            values = "" if column == "token_ids" else f", with {old[column]} stored and {new[column]} counted"
            yield f"{count} differ in their {_COMPARED[column]}, the first at prompt {old['prompt_id']}{values}"


def _measures(prompt: Prompt, sample: Sample) -> dict[str, float | None]:
    tokens = sample["token_ids"][: sample["text_tokens"]]
    return {
        "NFE": sample["nfe"],
        "remasks": sample["remasks"],
        "length": len(tokens),
        "entropy": unigram_entropy([tokens]),
        "Distinct-3": distinct([sample["text"]]),
        "acceptance": is_english(sample["text"]),
        # The cheapest way to a perfect MAUVE is to hand in the references.
        "overlap with the reference": len(set(tokens) & set(prompt.reference_ids)),
    }


def measured(
    corpus: Corpus,
    prompts: list[Prompt],
    samples: list[Sample],
    evaluator: Evaluator,
    execute: Executor | None,
    shard: ScoreShard,
) -> pd.DataFrame:
    """A row per sample. An answer is marked only with an `execute`."""
    measures = pd.DataFrame(map(_measures, prompts, samples), dtype=float)
    texts = [sample["text"] for sample in samples]
    if not corpus.info.asks:
        nll, tokens = evaluator.likelihoods([prompt.prefix for prompt in prompts], texts)
        measures["log perplexity"] = [a / b if b else math.nan for a, b in zip(nll, tokens, strict=True)]
    elif execute is not None and corpus.info.mark:
        docs = [json.loads(prompt.reference) for prompt in prompts]
        answers = [answer.text for answer in answers_of(shard, prompts, texts)]
        marks = corpus.info.mark(docs, answers, shard if cast(AnswerTask, corpus.info).keeps_marks else execute)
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
