"""What the downstream tasks share: a question per item, and marks for the answers."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast
from unicodedata import normalize

from care_eval.errors import UserError
from care_eval.records import Record
from care_eval.study.keys import digest

Doc = dict[str, Any]
#: Runs programs, and gives "passed" or the reason why not for each.
Executor = Callable[[Sequence[str]], list[str]]


@dataclass(frozen=True)
class Question:
    text: str
    #: What the answer is made to begin with, after a chat template.
    opening: str = ""
    #: Earlier questions with their answers.
    turns: tuple[tuple[str, str], ...] = ()


class Downstream(Protocol):
    """A module of this package, named as the task."""

    #: How many worked examples a prompt has.
    SHOTS: int

    def read(self, records: Sequence[Record]) -> list[Doc]:
        """Checks the fields, and keeps those that `ask` and `mark` need."""

    def ask(self, doc: Doc, shots: Sequence[Doc], chat: bool) -> Question: ...

    def mark(self, docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
        """For `score` and any further columns, a value per item."""


def downstream(task: str) -> Downstream:
    return cast(Downstream, import_module(f"care_eval.protocols.answers.{'code.' * (task == 'humaneval')}{task}"))


def times_asked(task: Downstream, doc: Doc, prompt: str) -> int:
    """How often a prompt has the item's question, whatever its spacing and case. An example gives a second away."""
    whole, own = ("".join(normalize("NFKC", t).casefold().split()) for t in (prompt, task.ask(doc, [], False).text))
    return whole.count(own)


def select_items(records: Iterable[Record], samples: int, origin: str) -> dict[int, Record]:
    """By place in the file. Picked at random, but alike for all seeds, so that items can be paired."""
    picked = heapq.nsmallest(samples, enumerate(records), key=lambda item: digest("item", item[0]))
    if not picked:
        raise UserError(f"{origin} has no rows. Give the task's items.")
    return dict(sorted(picked))


def filled_text(record: Record, name: str) -> str:
    if not record.text(name).strip():
        raise UserError(f"{record.place}: {name} is empty. Fill it in, or remove the row.")
    return record.text(name)
