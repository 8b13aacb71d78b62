"""A downstream cell's score, from its answers."""

import json
import re
import shlex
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
from care_eval.planning.scoring import corrections_since, later_corrections
from care_eval.protocols.answers.questions import AnswerTask, Doc, answers_in_cell, own_fields
from care_eval.protocols.answers.replies import Answer, Reader, answer_in, whole_reply
from care_eval.store.files import read_table
from care_eval.store.manifests import read_manifest
from care_eval.study.cells import Cell
from care_eval.study.declarations.task import THINKING, Executor
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import PromptSet
from care_eval.study.templates import Template
from care_eval.tasks.prompts import Prompt, Prompts

Marker = Callable[[Sequence[Doc], Sequence[str], Executor], dict[str, list[float]]]


def answer_scorer(shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> Scorer:
    task = cast(AnswerTask, shard.prompts.corpus.info)

    def kept(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
        scorer = shard.scoring.scorer
        code = [task.name, str(shard.scoring.version), shard.scoring.match or "", scorer.fingerprint if scorer else ""]
        basis = [code, [prompt.reference for prompt in prompts.prompts], list(answers)]
        return scorers.marks(basis, lambda: task.mark(docs, answers, shard))

    def score(cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        if not later_corrections(shard):
            require_right_examples(shard, prompts.prompts, store)
        choices = store.choices(shard.prompts, shard.scoring.likelihood_draws, len(samples))
        answers = answers_of(shard, prompts.prompts, samples["text"].to_pylist())
        mark, texts = kept if task.keeps_marks else task.mark, [answer.text for answer in answers]
        columns, notes = mark_answers(cell, prompts.prompts, texts, execute, choices, mark)
        return columns | cut_off(cell, samples, answers), notes, choices

    return score


def reader_of(task: str, scoring: Scoring) -> Reader:
    return whole_reply if THINKING in corrections_since(task, scoring.version) else answer_in


def answers_of(shard: ScoreShard, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[Answer]:
    """By the stop strings of the task, of its template, and of its definition in lm-eval."""
    task, answers = shard.prompts.corpus.info, []
    read = reader_of(task.name, shard.scoring)
    stops = [*(task.stop if read is answer_in else ()), *shard.scoring.stop]
    for prompt, reply in zip(prompts, replies, strict=True):
        answers.append(read(prompt.prefix, reply, [*stops, *json.loads(prompt.reference).get("_until", ())]))
    return answers


def answers_and_items(
    shard: ScoreShard, prompts: Sequence[Prompt], texts: Sequence[str]
) -> tuple[list[str], list[Doc]]:
    answers = [answer.text for answer in answers_of(shard, prompts, texts)]
    return answers, [own_fields(json.loads(prompt.reference)) for prompt in prompts]


def cut_off(cell: Cell, samples: pa.Table, answers: Sequence[Answer]) -> dict[str, float]:
    """The share that reached the canvas's end before an end token or a stop string."""
    is_full = np.asarray(samples["text_tokens"]) >= cell.prompts.generate_tokens
    return {"cut_off": float(np.mean(is_full & ~np.array([answer.is_stopped for answer in answers])))}


def mark_answers(
    cell: Cell,
    prompts: Sequence[Prompt],
    answers: Sequence[str],
    execute: Executor,
    choices: Sequence[Path],
    mark: Marker,
) -> tuple[dict[str, Any], list[str]]:
    """The metric columns and the notes. `choices` are the files with the likelihoods of each item's endings."""
    corpus, docs = cell.prompts.corpus, [json.loads(prompt.reference) for prompt in prompts]
    outcomes: list[str] = []

    def recorded(programs: Sequence[str]) -> list[str]:
        outcomes.extend(execute(programs))
        return outcomes

    marks = mark(docs, answers, recorded)
    if "score" not in marks or any(len(values) != len(docs) for values in marks.values()):
        raise UserError(f"The scorer of {corpus.task} must give `score`, and in each column a value for every item.")
    if choices:
        stored = pa.concat_tables(read_table(file)[0] for file in choices).to_pydict()
        marks |= mark_likelihoods(docs, stored["likelihoods"]) | {"nfe_likelihood": stored["nfe"]}
    columns, notes = marked_columns(answers, marks)
    if lacking := [outcome.removeprefix(LACKS) for outcome in outcomes if outcome.startswith(LACKS)]:
        names = ", ".join(sorted(set(lacking)))
        notes.append(note("missing_modules", programs=len(lacking), items=len(docs), modules=names))
    if unparsed := sum(marks.get("unparsed", ())):
        notes.append(note("unparsed", answers=int(unparsed), items=len(docs)))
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


_LIST_OPENING = re.compile(r"""\[\s*['"]""")


def require_right_examples(shard: ScoreShard, prompts: Sequence[Prompt], store: StorePaths) -> None:
    """Only reading the data tells which prompts are affected, so they have the key of their corrected ones."""
    if fault := fault_in_examples(shard.prompts, prompts):
        files = [store.prompts(shard.prompts.stem)]
        for stem in shard.shards:
            files += read_manifest(store.manifest("generate", stem), store)[0]
        raise UserError(
            f"{fault}. Remove those prompts and their samples, and run again:\nrm {shlex.join(map(str, files))}"
        )


def fault_in_examples(asked: PromptSet, prompts: Sequence[Prompt]) -> str | None:
    whose = f"the {len(prompts)} stored prompts of {asked.stem}, an earlier release"
    if not asked.template and (leaks := asked.corpus.info.leaks(prompts)):
        return f"In {leaks} of {whose} put the item among its own worked examples"
    if asked.template and asked.template.shots and _shows_lists(asked.template, prompts, asked.corpus.data):
        return f"In {whose} gave a whole list as a worked example's answer"
    return None


def _shows_lists(template: Template, prompts: Sequence[Prompt], data: str | None) -> bool:
    """Whether answers are lists, and every prompt has one that neither the template nor another field accounts for."""
    docs = [json.loads(prompt.reference) for prompt in prompts]
    if template.examples or not any(answers_in_cell(doc.get("_answer", ""), data) for doc in docs):
        return False
    texts = [template.shot_answer, template.prefill, *(message.content for message in template.messages)]
    texts += [str(value) for doc in docs for name, value in own_fields(doc).items() if name.lower() != "answer"]
    return all(_LIST_OPENING.search(prompt.prefix) for prompt in prompts) and not any(map(_LIST_OPENING.search, texts))
