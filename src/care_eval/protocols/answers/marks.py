"""A downstream cell's score, from its answers."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from care_eval.analysis.groups import items_of
from care_eval.errors import UserError
from care_eval.metrics.sandbox import LACKS
from care_eval.metrics.scorers import Scored, Scorer, Scorers
from care_eval.notes import note
from care_eval.protocols.answers.harness import until
from care_eval.protocols.answers.leaks import require_no_leak
from care_eval.protocols.answers.questions import AnswerTask, Doc, own_fields
from care_eval.store.files import read_table
from care_eval.study.declarations import resolve
from care_eval.study.declarations.task import Executor
from care_eval.study.layout import StorePaths
from care_eval.study.planning.scoring import later_corrections
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import Cell
from care_eval.tasks.prompts import Prompt, Prompts

Marker = Callable[[Sequence[Doc], Sequence[str], Executor], dict[str, list[float]]]


def answer_scorer(shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> Scorer:
    task, template = cast(AnswerTask, shard.prompts.corpus.info), shard.prompts.template

    def kept(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
        scorer = shard.scoring.scorer
        code = [task.name, str(shard.scoring.version), shard.scoring.match or "", scorer.fingerprint if scorer else ""]
        basis = [code, [prompt.reference for prompt in prompts.prompts], list(answers)]
        return scorers.marks(basis, lambda: resolve(task.mark)(docs, answers, shard))

    def score(cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        if not later_corrections(shard) and not template:
            require_no_leak(shard, prompts.prompts, store)
        choices = store.choices(shard.prompts, shard.scoring.likelihood_draws, len(samples))
        answers = answers_of(shard.scoring, prompts.prompts, samples["text"].to_pylist())
        mark = kept if task.keeps_marks else None
        return *mark_answers(cell, prompts.prompts, answers, execute, choices, mark), choices

    return score


def answers_of(scoring: Scoring, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[str]:
    """Each up to the first stop string of its template or of its task in lm-eval."""
    stops = ([*scoring.stop, *json.loads(prompt.reference).get("_until", ())] for prompt in prompts)
    return [until(text, own) for text, own in zip(texts, stops, strict=True)]


def answers_and_items(scoring: Scoring, prompts: Sequence[Prompt], texts: Sequence[str]) -> tuple[list[str], list[Doc]]:
    return answers_of(scoring, prompts, texts), [own_fields(json.loads(prompt.reference)) for prompt in prompts]


def mark_answers(
    cell: Cell,
    prompts: Sequence[Prompt],
    answers: Sequence[str],
    execute: Executor,
    choices: Sequence[Path],
    mark: Marker | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """The metric columns and the notes. `choices` are the files with the likelihoods of each item's endings."""
    corpus, docs = cell.prompts.corpus, [json.loads(prompt.reference) for prompt in prompts]
    outcomes: list[str] = []

    def recorded(programs: Sequence[str]) -> list[str]:
        outcomes.extend(execute(programs))
        return outcomes

    marks = (mark or resolve(cast(AnswerTask, corpus.info).mark))(docs, answers, recorded)
    if "score" not in marks or any(len(values) != len(docs) for values in marks.values()):
        raise UserError(f"The scorer of {corpus.task} must give `score`, and in each column a value for every item.")
    if choices:
        stored = pa.concat_tables(read_table(file)[0] for file in choices).to_pydict()
        marks |= mark_likelihoods(docs, stored["likelihoods"]) | {"nfe_likelihood": stored["nfe"]}
    columns, notes = marked_columns(answers, marks)
    if lacking := [outcome.removeprefix(LACKS) for outcome in outcomes if outcome.startswith(LACKS)]:
        names = ", ".join(sorted(set(lacking)))
        notes.append(note("missing_modules", programs=len(lacking), items=len(docs), modules=names))
    if len(docs) < cell.prompts.samples:
        notes.append(note("all_items", items=len(docs), asked=cell.prompts.samples))
    template = cell.prompts.template
    draws_shots = template.shots and not template.examples if template else corpus.info.shots
    if draws_shots and corpus.data is not None and corpus.shots is None:
        notes.append(note("drawn_examples" if template and template.random_shots else "own_examples"))
    if docs[0].get("_has_items_as_shots"):
        notes.append(note("drawn_examples"))
    if cut := sum("_is_cut" in doc for doc in docs):
        notes.append(note("cut_prompts", prompts=cut, items=len(docs)))
    if corpus.info.has_choices and not choices:
        notes.append(note("no_likelihood"))
    return columns, notes


def mark_likelihoods(docs: Sequence[Doc], likelihoods: Sequence[Sequence[float]]) -> dict[str, list[float]]:
    """lm-eval's acc, and its acc_norm, which divides by each ending's length in characters."""
    golds, lengths = [doc["gold"] for doc in docs], [[max(1, len(e)) for e in doc["choices"]] for doc in docs]
    ranked = {"score_likelihood": np.array(likelihoods), "score_likelihood_norm": np.array(likelihoods) / lengths}
    return {name: (values.argmax(axis=1) == golds).astype(float).tolist() for name, values in ranked.items()}


def marked_columns(answers: Sequence[str], marks: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """From a value per item for each column."""
    counts = {"n": len(answers), "n_accepted": len(answers), "n_empty": sum(not answer.strip() for answer in answers)}
    columns = counts | {name: float(np.mean(values)) for name, values in marks.items()}
    items = {items_of(name): np.asarray(values, dtype=float).tolist() for name, values in marks.items()}
    return columns | items, [note("marked")]
