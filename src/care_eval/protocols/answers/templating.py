"""An item's question under a template, with its worked examples."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain, islice
from random import Random
from typing import Any, cast

from care_eval.errors import UserError
from care_eval.models.codec import as_plain_text
from care_eval.protocols.answers.lists import answers_in_cell
from care_eval.protocols.answers.questions import AnswerTask, Asked, Doc, Question, bare
from care_eval.records import Record
from care_eval.records.record import as_record
from care_eval.study.specs import Corpus
from care_eval.study.templates import Template
from care_eval.tasks.corpora import OpenCorpus

#: lm-eval's, so that `random_shots` draws the examples that it would.
SHOT_SEED = 1234
_MOST_EXAMPLES = 100_000
Shot = tuple[str, str]


def templated(template: Template, corpus: OpenCorpus, records: Mapping[int, Record], docs: Mapping[int, Doc]) -> Asked:
    task = cast(AnswerTask, corpus.corpus.info)
    for name in template.placeholders & {*task.secret}:
        raise UserError(f"The template {template.name} shows each item's own {name}. Move it to shot_answer.")
    shots_for, parts = _shot_chooser(template, corpus, max(records)), {}
    for number, record in records.items():
        texts = [*(message.content for message in template.messages), template.prefill]
        *messages, prefill = (template.filled(text, _fields(record, docs[number]), record.place) for text in texts)
        parts[number] = messages, shots_for(number, messages[-1]), prefill
    return lambda chat: {number: (docs[number], _question(template, *parts[number], chat)) for number in records}


def _fields(record: Record, doc: Doc) -> dict[str, Any]:
    return record.fields | doc | {name: doc[f"_{name}"] for name in ("prompt", "answer") if f"_{name}" in doc}


def _example_fields(record: Record, corpus: Corpus) -> dict[str, Any]:
    """Of several right answers it shows the first."""
    doc = cast(AnswerTask, corpus.info).docs([record], corpus)[0]
    listed = answers_in_cell(doc.get("_answer", ""), corpus.shots or corpus.data)
    return _fields(record, doc | {"_answer": listed[0]} if listed else doc)


def _question(template: Template, messages: list[str], shots: list[Shot], prefill: str, chat: bool) -> Question:
    system = ""
    if template.messages[0].role == "system":
        system, *messages = messages
    *earlier, question = messages
    turns = list(zip(earlier[::2], earlier[1::2], strict=True))
    if chat and template.shots_as_turns:
        turns += [(asked, answer.removeprefix(" ")) for asked, answer in shots]
    else:
        question = "\n\n".join([*map("".join, shots), question])
    if chat:
        return Question(question, prefill, tuple(turns), system)
    plain = as_plain_text(question + prefill, turns)
    return Question(f"{system}\n\n{plain}" if system else plain)


def _shot_chooser(template: Template, corpus: OpenCorpus, last_item: int) -> Callable[[int, str], list[Shot]]:
    """Gives an item's worked examples from its number and its question, which none of them asks."""
    if not template.shots:
        return lambda number, question: []
    given = [as_record(f"its example {n}", each) for n, each in enumerate(template.examples, start=1)]
    pool = given or list(islice(corpus.examples(), _MOST_EXAMPLES))
    # One generator goes through the items in the file's order, whichever of them are used.
    draw, count = Random(SHOT_SEED), min(template.shots, len(pool))
    drawn = [draw.sample(range(len(pool)), count) for _ in range(last_item + 1)] if template.random_shots else []

    @cache
    def shot(index: int) -> Shot:
        record = pool[index]
        fields = record.fields if given else _example_fields(record, corpus.corpus)
        asked, answer = template.messages[-1].content, template.shot_answer
        return template.filled(asked, fields, record.place), template.filled(answer, fields, record.place)

    def choose(number: int, question: str) -> list[Shot]:
        first = drawn[number] if drawn else []
        order = chain(first, (index for index in range(len(pool)) if index not in first))
        shots = list(islice((each for each in map(shot, order) if bare(each[0]) != bare(question)), template.shots))
        # An item that is among a template's own examples, as in MBPP's whole file, goes without that one.
        if len(shots) < template.shots and not given:
            source = corpus.corpus.shots or corpus.corpus.data or corpus.corpus.task
            raise UserError(
                f"{source} has too few rows for {template.shots} worked examples besides an item's own. "
                "Give more with --shots."
            )
        return shots

    return choose
