"""A downstream cell's score, from its answers."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from care_eval.analysis.groups import items_of
from care_eval.errors import UserError
from care_eval.metrics.sandbox import LACKS
from care_eval.metrics.scorers import OwnMetrics, Scored, Scorer, Scorers
from care_eval.notes import Note, note
from care_eval.planning.scoring import corrections_since, later_corrections
from care_eval.protocols.answers.hellaswag import mark_likelihoods
from care_eval.protocols.answers.items import Doc, ReadOut, answers_in_cell, own_fields
from care_eval.protocols.answers.matching import whole_answer
from care_eval.protocols.answers.replies import Answer, Reader, answer_in, whole_reply
from care_eval.store.files import read_table
from care_eval.store.manifests import read_manifest
from care_eval.study.cells import Cell
from care_eval.study.declarations.task import THINKING, Executor
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import PromptSet
from care_eval.study.templates import Template
from care_eval.tasks.prompts import Prompt, Prompts

Marks = dict[str, list[float]]
_LIST_OPENING = re.compile(r"""\[\s*['"]""")


def answer_scorer(shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> Scorer:
    task, own_metrics = shard.prompts.corpus.info, OwnMetrics(shard.scoring.metrics, scorers)

    def score(cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        if not later_corrections(shard):
            require_right_examples(shard, prompts.prompts, store)
        answers = answers_of(shard, prompts.prompts, samples["text"].to_pylist())
        docs, texts = [json.loads(prompt.reference) for prompt in prompts.prompts], [each.text for each in answers]
        outcomes: list[str] = []

        def recorded(programs: Sequence[str]) -> list[str]:
            outcomes.extend(execute(programs))
            return outcomes

        marks = mark(docs, texts, recorded)
        if "score" not in marks or any(len(values) != len(docs) for values in marks.values()):
            raise UserError(f"The scorer of {task.name} must give `score`, and in each column a value for every item.")
        if choices := store.choices(shard.prompts, shard.scoring.likelihood_draws, len(samples)):
            stored = pa.concat_tables(read_table(file)[0] for file in choices).to_pydict()
            if None not in stored["likelihoods"]:
                marks |= mark_likelihoods(docs, stored["likelihoods"]) | {"nfe_likelihood": stored["nfe"]}
        columns = marked_columns(texts, marks) | cut_off(cell, samples, answers)
        columns |= own_metric_columns(own_metrics, shard, prompts.prompts, samples)
        notes: list[str] = list(_notes(cell.prompts, docs, marks, outcomes))
        if task.has_choices and "nfe_likelihood" not in marks:
            notes.append(note("no_likelihood"))
        return columns, notes, choices

    def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> Marks:
        assert task.mark is not None
        if not task.keeps_marks:
            return dict(task.mark(docs, answers, execute))
        scorer = shard.scoring.scorer
        code = [task.name, str(shard.scoring.version), shard.scoring.match or "", scorer.fingerprint if scorer else ""]
        basis = [code, [prompt.reference for prompt in prompts.prompts], list(answers)]
        return scorers.marks(basis, partial(task.mark, docs, answers, shard))

    return score


def reader_of(task: str, scoring: Scoring) -> Reader:
    """Scores from before think blocks were read are verified as they were made."""
    return whole_reply if THINKING in corrections_since(task, scoring.version) else answer_in


def answers_of(shard: ScoreShard, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[Answer]:
    """An answer ends at a stop string of the task, of its template, or of its definition in lm-eval."""
    task, answers = shard.prompts.corpus.info, []
    read = reader_of(task.name, shard.scoring)
    stops = [*(task.stop if read is answer_in else ()), *shard.scoring.stop]
    for prompt, reply in zip(prompts, replies, strict=True):
        answers.append(read(prompt.prefix, reply, [*stops, *json.loads(prompt.reference).get("_until", ())]))
    return answers


def results_of(shard: ScoreShard, prompts: Sequence[Prompt], replies: Sequence[str]) -> list[str | None] | None:
    """Replies with equal hashes vote together, and one with None casts no vote. Programs cannot be compared."""
    task, hashes = shard.prompts.corpus.info, []
    if task.runs_code:
        return None
    for prompt, answer in zip(prompts, answers_of(shard, prompts, replies), strict=True):
        result = (task.extract or whole_answer)(json.loads(prompt.reference), answer.text, shard)
        # Adding 0 makes one number of 0 and -0.
        spelt = (result + 0).normalize() if isinstance(result, Decimal) else result
        hashes.append(None if result is None else digest(repr(spelt)))
    return hashes


def answers_by_sample(shard: ScoreShard, prompts: Prompts, samples: pa.Table, store: StorePaths) -> dict[str, Any]:
    """Their marks are in the cells table."""
    read_out, docs = shard.prompts.corpus.info.read_out, [json.loads(each.reference) for each in prompts.prompts]
    answers = answers_of(shard, prompts.prompts, samples["text"].to_pylist())
    found = [(read_out or read_out_whole)(doc, each.text, shard) for doc, each in zip(docs, answers, strict=True)]
    return answer_columns(docs, found)


def read_out_whole(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    """Only a task's own code knows which field is its right answer, and no reader runs that. These are the usual."""
    extract, right = shard.prompts.corpus.info.extract, doc.get("answer", doc.get("target"))
    # It may be a place among choices, as in MMLU, whose 2 means C.
    if type(right) is int and any(isinstance(value, list | dict) for value in own_fields(doc).values()):
        right = None
    return extract(doc, answer, shard) if extract else answer.strip() or None, right


def answer_columns(docs: Sequence[Doc], found: Sequence[ReadOut]) -> dict[str, Any]:
    def as_text(value: Any) -> str | None:
        return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False, default=str)

    answers, right = (pa.array(map(as_text, values), pa.string()) for values in zip(*found, strict=True))
    return {"reference": [as_text(own_fields(doc)) for doc in docs], "answer": answers, "right_answer": right}


def marked_columns(answers: Sequence[str], marks: Mapping[str, Any]) -> dict[str, Any]:
    """Each mark has a value per item, and gets two columns: those values, and their mean."""
    counts = {"n": len(answers), "n_accepted": len(answers), "n_empty": sum(not answer.strip() for answer in answers)}
    means = {name: float(np.mean(values)) for name, values in marks.items()}
    return counts | means | {items_of(name): np.asarray(values, dtype=float).tolist() for name, values in marks.items()}


def own_metric_columns(
    metrics: OwnMetrics, shard: ScoreShard, prompts: Sequence[Prompt], samples: pa.Table
) -> dict[str, Any]:
    """What the metrics of plug-ins give for each answer and its item."""
    if not shard.scoring.metrics:
        return {}
    answers = [answer.text for answer in answers_of(shard, prompts, samples["text"].to_pylist())]
    values = metrics.values(answers, [own_fields(json.loads(prompt.reference)) for prompt in prompts])
    return metrics.columns(values) | {items_of(name): each.tolist() for name, each in values.items()}


def cut_off(cell: Cell, samples: pa.Table, answers: Sequence[Answer]) -> dict[str, float]:
    """The share that reached the canvas's end before an end token or a stop string."""
    is_full = np.asarray(samples["text_tokens"]) >= cell.prompts.generate_tokens
    return {"cut_off": float(np.mean(is_full & ~np.array([answer.is_stopped for answer in answers])))}


def _notes(asked: PromptSet, docs: Sequence[Doc], marks: Marks, outcomes: Sequence[str]) -> Iterator[Note]:
    """`outcomes` are those of the programs that the sandbox ran."""
    yield note("marked")
    if lacking := [outcome.removeprefix(LACKS) for outcome in outcomes if outcome.startswith(LACKS)]:
        yield note("missing_modules", programs=len(lacking), items=len(docs), modules=", ".join(sorted(set(lacking))))
    if unparsed := sum(marks.get("unparsed", ())):
        yield note("unparsed", answers=int(unparsed), items=len(docs))
    if len(docs) < asked.samples:
        yield note("all_items", items=len(docs), asked=asked.samples)
    template, corpus = asked.template, asked.corpus
    needs_examples = (template.shots and not template.examples) if template else corpus.info.shots
    if needs_examples and corpus.data is not None and corpus.shots is None:
        yield note("drawn_examples" if template and template.random_shots else "own_examples")
    if docs[0].get("_has_items_as_shots"):
        yield note("drawn_examples")
    if cut := sum("_is_cut" in doc for doc in docs):
        yield note("cut_prompts", prompts=cut, items=len(docs))


def require_right_examples(shard: ScoreShard, prompts: Sequence[Prompt], store: StorePaths) -> None:
    """Earlier releases could store prompts with wrong worked examples.

    Only reading the data tells which prompts are affected, so they have the key of their corrected ones.
    """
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
