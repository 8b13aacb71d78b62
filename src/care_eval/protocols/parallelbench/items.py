"""Reading a task's items in either edition, and filling its template."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.protocols.answers.items import Question
from care_eval.protocols.answers.prompts import Items, encode_questions
from care_eval.protocols.parallelbench.generated_items import generated_rows, list_item, sudoku_solutions
from care_eval.protocols.parallelbench.names import GROUPS, PB_TASKS, stem_of
from care_eval.records import Record, read_document, read_records
from care_eval.store.hub import Pin, snapshot
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fingerprints import require_unchanged
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Corpus, PromptSet
from care_eval.tasks.prompts import Prompts

# The names in the 2026 edition's one example for each list task.
_QUEUE, _NEWCOMER = ("Patrick Hicks", "Roy Ortiz", "Eric Reynolds"), "Virginia Hayes"
_ANSWER_FIELDS = {
    **dict.fromkeys(("shuffle", "remove_random"), ("input",)),
    **dict.fromkeys(("insert_random", "replace_random"), ("input", "word")),
    **{f"words_to_sentence_{level}": ("words",) for level in ("easy", "medium", "hard")},
    **{"latin_square_n4": ("symbols",), "summarization": ("summary",), "paraphrasing": ("text",)},
}


def ask_items(prompts: PromptSet, store: StorePaths) -> Prompts:
    """Takes the first items, as upstream's `--limit` does."""
    corpus, samples = prompts.corpus, prompts.samples
    records, revision = _records(corpus, store)
    # One spare, which may have to serve as the example.
    rows = [(record, _parsed(record, PB_TASKS[corpus.task][1])) for record in islice(records, samples + 1)]
    if not rows:
        raise UserError(f"{corpus.data or corpus.task} has no rows. Give the task's items.")
    shared = None if corpus.templates is None else _template(Path(corpus.templates), corpus)
    items = []
    for number, (record, row) in enumerate(rows[:samples]):
        template = shared or record.text("prompt")
        _, other = rows[1] if number == 0 and len(rows) > 1 else rows[0]
        example = _example(corpus, row, other)
        turns = () if example is None else ((_filled(template, example, record), _reply(example)),)
        doc = {"answer": row["answer"], "solutions": _solutions(corpus, row)}
        items.append((doc, Question(_filled(template, row, record), turns=turns)))
    return encode_questions(prompts, store, Items(lambda chat: dict(enumerate(items)), revision))


def _records(corpus: Corpus, store: StorePaths) -> tuple[Iterator[Record], str]:
    group, name = PB_TASKS[corpus.task]
    if corpus.edition == GENERATED:
        return (Record(f"generated item {n}", row) for n, row in enumerate(generated_rows(name))), GENERATED
    if corpus.data is not None and corpus.fingerprint is not None:
        require_unchanged(Path(corpus.data), corpus.fingerprint, [corpus.templates] if corpus.templates else [])
        return read_records(Path(corpus.data)), corpus.fingerprint
    from datasets import load_dataset

    source = corpus.info.source
    folder = Pin(store, source, corpus.revision).download(
        lambda commit: snapshot(source, commit, ["*"], kind="dataset")
    )
    try:
        rows = load_dataset(str(folder), f"{group}-{name}", split="test", streaming=True)
    except (ValueError, FileNotFoundError) as error:
        raise UserError(f"{source} has no test split of {group}-{name}: {error}. Give a folder with --data.") from None
    return (Record(f"{source}, {group}-{name}, row {n}", row) for n, row in enumerate(rows, start=1)), folder.name


def _parsed(record: Record, name: str) -> dict[str, Any]:
    """The hub stores objects as JSON. A list that is an answer stays text."""
    row = {field: record.value(field) for field in ("input", "answer")}
    for field, value in row.items():
        with suppress(ValueError, TypeError):
            row[field] = parsed if isinstance(parsed := json.loads(value), dict | str) else value
    fields, answer = _ANSWER_FIELDS.get(name), row["answer"]
    fits = isinstance(answer, str) if fields is None else isinstance(answer, dict) and {*fields} <= answer.keys()
    if not fits or not isinstance(row["input"], dict):
        needed = "text" if fields is None else f"an object with {', '.join(fields)}"
        raise UserError(f"{record.place} is no item of {name}: input must be an object, and answer {needed}.")
    return row


def _template(file: Path, corpus: Corpus) -> str:
    stem = stem_of(corpus.task, str(corpus.edition))
    templates: Any = read_document(file)
    try:
        return str(templates[stem]["prompt"])
    except (KeyError, TypeError):
        raise UserError(f"{file} has no prompt under {stem}. Restore ParallelBench's own file.") from None


def _example(corpus: Corpus, row: Mapping[str, Any], other: Mapping[str, Any]) -> Mapping[str, Any] | None:
    group, name = PB_TASKS[corpus.task]
    if not GROUPS[group].shots:
        return None
    if corpus.edition == "2026" and group == "waiting_line":
        return list_item(name, _QUEUE, _NEWCOMER, 3 if name.startswith("insert") else 1, [_QUEUE[n] for n in (0, 2, 1)])
    example = next(iter(row["input"].get("icl_examples") or ()), other)
    if example is row:
        raise UserError(f"{corpus.task} has one item and no worked example for it. Give more items.")
    return dict(example)


def _reply(example: Mapping[str, Any]) -> str:
    return str(example["answer"]["example"] if isinstance(example["answer"], dict) else example["answer"])


def _filled(template: str, row: Mapping[str, Any], record: Record) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in row["input"]:
            raise UserError(f"{record.place} has no value for {found[0]} in its template. Are both of one edition?")
        return str(row["input"][found[1]])

    return re.sub(r"\{(\w+)\}", value, template).replace("\\n", "\n")


def _solutions(corpus: Corpus, row: Mapping[str, Any]) -> int | None:
    if PB_TASKS[corpus.task][1] != "sudoku_n4":
        return None
    return len(sudoku_solutions(str(row["input"].get("puzzle", row["input"].get("sudoku", "")))))
