"""A downstream cell's score, from its answers."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from care_eval.analysis.groups import items_of
from care_eval.protocols.answers import hellaswag
from care_eval.protocols.answers.code.humaneval import LACKS
from care_eval.protocols.answers.questions import Executor, downstream
from care_eval.store.files import read_table
from care_eval.study.specs import Cell
from care_eval.tasks.prompts import Prompt

_TEXT_COLUMNS = (
    *("acceptance", "mauve", "mauve_sd", "mauve_pooled", "mauve_unfiltered", "mauve_human", "ppl", "ppl_human"),
    *("self_bleu", "self_bleu_human", "distinct_3", "distinct_3_human", "entropy", "entropy_human"),
)


def mark_answers(
    cell: Cell, prompts: Sequence[Prompt], answers: Sequence[str], execute: Executor, choices: Sequence[Path]
) -> tuple[dict[str, Any], list[str]]:
    """The metric columns and the notes. `choices` are the files with the likelihoods of each item's endings."""
    corpus, docs = cell.prompts.corpus, [json.loads(prompt.reference) for prompt in prompts]
    task = downstream(corpus.task)
    outcomes: list[str] = []

    def recorded(programs: Sequence[str]) -> list[str]:
        outcomes.extend(execute(programs))
        return outcomes

    marks = task.mark(docs, answers, recorded)
    if choices:
        stored = pa.concat_tables(read_table(file)[0] for file in choices).to_pydict()
        marks |= hellaswag.mark_likelihoods(docs, stored["likelihoods"]) | {"nfe_likelihood": stored["nfe"]}
    columns, notes = marked_columns(answers, marks)
    if lacking := [outcome.removeprefix(LACKS) for outcome in outcomes if outcome.startswith(LACKS)]:
        names = ", ".join(sorted(set(lacking)))
        notes.append(f"{len(lacking)} of {len(docs)} programs fail for want of a module in the sandbox: {names}")
    if len(docs) < cell.prompts.samples:
        notes.append(f"all {len(docs)} items are used, of {cell.prompts.samples} asked for")
    if task.SHOTS and corpus.data is not None and corpus.shots is None:
        notes.append("the worked examples are the data file's first rows, not the training split's")
    if corpus.info.has_choices and not choices:
        notes.append("no score_likelihood: the masked estimate needs a diffusion model")
    return columns, notes


def marked_columns(answers: Sequence[str], marks: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """From a value per item for each column."""
    counts = {"n": len(answers), "n_accepted": len(answers), "n_empty": sum(not answer.strip() for answer in answers)}
    columns = counts | dict.fromkeys(_TEXT_COLUMNS) | {name: float(np.mean(values)) for name, values in marks.items()}
    items = {items_of(name): np.asarray(values, dtype=float).tolist() for name, values in marks.items()}
    return columns | items, ["no text metrics: answers are marked, and none is filtered"]
