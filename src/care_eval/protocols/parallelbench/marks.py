"""A ParallelBench cell's scores, from its whole canvases."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from care_eval.metrics.scorers import OwnMetrics, Scored, Scorer, Scorers
from care_eval.notes import note
from care_eval.protocols.answers.marks import cut_off, marked_columns, own_metric_columns, reader_of
from care_eval.protocols.answers.replies import Answer, Reader, answer_in
from care_eval.protocols.parallelbench.names import GROUPS, PB_TASKS, TEXT_TASKS
from care_eval.protocols.parallelbench.scorers import bertscores, bleu, check_grammar, is_right, rouge
from care_eval.store.samples import canvas_texts
from care_eval.study.cells import Cell
from care_eval.study.declarations.task import Executor
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import ModelSpec
from care_eval.tasks.prompts import Prompt, Prompts

_IS_STRICT = {"score": False, "score_strict": True}


def outputs_of(samples: pa.Table, task: str, edition: str | None, read: Reader = answer_in) -> list[Answer]:
    stops = [] if edition == "2025" else [GROUPS[PB_TASKS[task][0]].stop]
    return [read(*pair, stops) for pair in zip(samples["prefix"].to_pylist(), canvas_texts(samples), strict=True)]


def output_scorer(shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> Scorer:
    own_metrics = OwnMetrics(shard.scoring.metrics, scorers)

    def score(cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        columns, notes = _mark_outputs(cell, prompts.prompts, samples, scorers, shard.scoring)
        return columns | own_metric_columns(own_metrics, shard, prompts.prompts, samples), notes, ()

    return score


def _mark_outputs(
    cell: Cell, prompts: Sequence[Prompt], samples: pa.Table, scorers: Scorers, scoring: Scoring
) -> tuple[dict[str, Any], list[str]]:
    corpus, docs = cell.prompts.corpus, [json.loads(prompt.reference) for prompt in prompts]
    given = outputs_of(samples, corpus.task, corpus.edition, reader_of(corpus.task, scoring))
    outputs, answers = [each.text for each in given], [doc["answer"] for doc in docs]
    name, further = PB_TASKS[corpus.task][1], {"edition": corpus.edition}
    notes: list[str] = [note("marked")]
    marks: dict[str, Any]
    if corpus.task not in TEXT_TASKS:
        pairs = list(zip(answers, outputs, strict=True))
        marks = {key: [float(is_right(name, *pair, strict)) for pair in pairs] for key, strict in _IS_STRICT.items()}
    else:
        marks, factor = _text_marks(name, answers, outputs, scorers, scoring)
        if "bertscore_score" in marks:
            further["bertscore_model"] = scorers.featurizer_name
        if scoring.languagetool is None:
            notes.append(note("no_grammar"))
        else:
            clean, further["languagetool_version"] = _grammar_marks(scorers, scoring.languagetool, outputs)
            marks |= {"grammar_score": clean, "score": (clean * (factor if corpus.edition == "2025" else 1)).tolist()}
    if docs[0]["solutions"] is not None:
        marks["ambiguous"] = [float(doc["solutions"] > 1) for doc in docs]
    speeds = cell.prompts.generate_tokens / np.asarray(samples["nfe"])
    marks |= {"tokens_per_step": speeds, "input_length": [len(prompt.prefix_ids) for prompt in prompts]}
    marks["output_length"] = samples["text_tokens"].to_pylist()
    return marked_columns(outputs, marks) | further | cut_off(cell, samples, given), notes


def _text_marks(
    name: str, answers: Sequence[Any], outputs: Sequence[str], scorers: Scorers, scoring: Scoring
) -> tuple[dict[str, Any], np.ndarray]:
    """All but grammar, and what the 2025 edition multiplies grammar by. An empty output scores 0 throughout."""
    filled, pairs = np.array([bool(output.strip()) for output in outputs]), list(zip(outputs, answers, strict=True))
    if name == "summarization":
        scores = [rouge(output, answer["summary"]) for output, answer in pairs]
        marks = {f"{kind}_score": np.array([score[kind] for score in scores]) for kind in scores[0]}
        return marks, marks["rougeL_score"]
    if name == "paraphrasing":
        marks = {"inv_bleu_score": filled * np.array([1 - bleu(output, answer["text"]) for output, answer in pairs])}
        if scoring.featurizer.source is not None:
            originals = [answer["text"] for answer in answers]
            marks["bertscore_score"] = _stored_bertscores(scorers, scoring.featurizer, outputs, originals)
        return marks, np.prod(list(marks.values()), axis=0)
    included = np.array([float(all(word in output for word in answer["words"])) for output, answer in pairs])
    return {"inclusion_score": included}, included


def _grammar_marks(scorers: Scorers, address: str, texts: Sequence[str]) -> tuple[np.ndarray, str]:
    """1 for each text that is not empty and has no error; and the server's version."""

    def compute() -> dict[str, np.ndarray]:
        replies = [check_grammar(address, text.strip() or "Empty.") for text in texts]
        clean = [float(reply.clean and bool(text.strip())) for reply, text in zip(replies, texts, strict=True)]
        return {"clean": np.array(clean), "version": np.array([reply.version for reply in replies], dtype=object)}

    stored = scorers.stored("grammar", ModelSpec(name="languagetool"), [[address], list(texts)], compute)
    return stored["clean"], ", ".join(sorted(set(stored["version"])))


def _stored_bertscores(
    scorers: Scorers, model: ModelSpec, texts: Sequence[str], references: Sequence[str]
) -> np.ndarray:
    def compute() -> dict[str, np.ndarray]:
        return {"f1": bertscores(scorers.network_featurizer, texts, references)}

    return scorers.stored("bertscore", model, [list(texts), list(references)], compute)["f1"]
