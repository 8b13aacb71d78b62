"""What a task with marked answers declares: a question per item, and marks for the answers."""

import ast
import heapq
import json
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from unicodedata import normalize

from care_eval.deferred import Function, deferred_imports
from care_eval.errors import UserError
from care_eval.records.files import format_suffix
from care_eval.study.declarations.task import Task
from care_eval.study.keys import PARTS, digest, in_part

with deferred_imports():
    from care_eval.protocols.answers.marks import answer_scorer
    from care_eval.protocols.answers.prompts import ask_questions, check_items

if TYPE_CHECKING:
    from care_eval.records import Record
    from care_eval.study.specs import Corpus
    from care_eval.tasks.prompts import Prompt


#: An item as it is stored. Keys that begin with _ are added to its own fields.
Doc = dict[str, Any]
Row = TypeVar("Row")
_ADDED = ("_prompt", "_until", "_answer", "_answers", "_numbers", "_is_cut", "_has_items_as_shots")
# What a line break reads as, where a tokenizer has no token for it.
_UNKNOWN = re.compile(r"<unk>|\[UNK\]")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# numpy puts no commas between a list's texts, so Python would read them as one. It may also name their type.
_TEXTS = rf"\s*(?:(?:{_QUOTED}|np\.str_\((?:{_QUOTED})\))[\s,]*)*"
_LIST = re.compile(
    rf"(?:c?\(|[\[{{]){_TEXTS}[\])}}]"  # ["a", "b"], ("a", "b"), {"a", "b"} or R's c("a", "b")
    rf"|array\(\[{_TEXTS}\](?:,\s*dtype=object)?\)"
)


@dataclass(frozen=True)
class Question:
    text: str
    #: What the answer is made to begin with, after a chat template.
    opening: str = ""
    #: Earlier questions with their answers.
    turns: tuple[tuple[str, str], ...] = ()
    system: str = ""


@dataclass(frozen=True, kw_only=True)
class AnswerTask(Task):
    #: (records) -> docs. Checks the fields, and keeps those that `ask` and `mark` need.
    read: Function
    #: (doc, worked examples, whether it goes into a chat template) -> Question. Not needed with a `template`.
    ask: Function | None = None
    # Unlike in a Task, it has no default.
    mark: Function = field()
    #: The fields that give the answer away, which a template may show only in worked examples.
    secret: tuple[str, ...] = ()
    check: Function | None = check_items
    prompts: Function = ask_questions
    scorer: Function = answer_scorer
    prompt_tokens: int = 200
    holds_out: bool = True

    #: The title and the caption of its table.
    title: str = ""
    caption: str = ""
    #: The marks besides `score` that its table holds.
    further: tuple[str, ...] = ()
    #: Those of them that are printed, written as in `Shown`.
    shown: str = ""

    def docs(self, records: Sequence["Record"], corpus: "Corpus") -> list[Doc]:
        return cast(list[Doc], self.read(records))

    def question(self, doc: Doc, shots: Sequence[Doc] = (), chat: bool = False) -> Question:
        if self.ask is None:
            raise TypeError(f"The task {self.name} needs an `ask` or a `template`.")
        return cast(Question, self.ask(doc, shots, chat))

    def leaks(self, prompts: Sequence["Prompt"]) -> int:
        if not self.shots:
            return 0
        asked = (times_asked(self, json.loads(p.reference), _UNKNOWN.sub(" ", p.prefix)) for p in prompts)
        return sum(times > 1 for times in asked)


def times_asked(task: AnswerTask, doc: Doc, prompt: str) -> int:
    """How often a prompt has the item's question, whatever its spacing and case. An example gives a second away."""
    return bare(prompt).count(bare(task.question(doc).text))


def bare(text: str) -> str:
    return "".join(normalize("NFKC", text).casefold().split())


def select_items(records: Iterable[Row], samples: int, origin: str, part: str = "") -> dict[int, Row]:
    """Picks rows at random and gives them by place in the file. All seeds get the same, so they can be paired."""
    own = (item for item in enumerate(records) if in_part(item[0], part))
    picked = heapq.nsmallest(samples, own, key=lambda item: digest("item", item[0]))
    if not picked:
        raise UserError(f"{origin} has no rows{PARTS[part]}. Give the task's items.")
    return dict(sorted(picked))


def filled_text(record: "Record", name: str) -> str:
    if not record.text(name).strip():
        raise UserError(f"{record.place}: {name} is empty. Fill it in, or remove the row.")
    return record.text(name)


def answer_texts(record: "Record") -> list[str]:
    """The right answers: one text or number, or a list of them."""
    given, texts = record.value("answer"), []
    for value in given if isinstance(given, list) and given else [given]:
        if isinstance(value, float):
            # A column with one fraction in it makes 42.0 of every 42.
            value = format(Decimal(repr(value)).normalize(), "f") if math.isfinite(value) else None
        if not isinstance(value, str | int | Decimal) or not str(value).strip():
            raise UserError(f"{record.place}: answer must be a text, a number or a list of them, not {given!r:.60}.")
        texts.append(str(value).strip())
    return texts


def whole_item(record: "Record") -> Doc:
    """All its fields, in lower case and as the file spells them, and as they will read back from the store."""
    return cast(Doc, json.loads(json.dumps(record.as_written | record.fields, default=str)))


def own_fields(doc: Doc) -> Doc:
    """What a user's code gets of a stored item."""
    return {name: value for name, value in doc.items() if name not in _ADDED}


def render(template: str, doc: Doc) -> str:
    """Fills a template of one of lm-eval's tasks."""
    from lm_eval.utils import apply_template

    return str(apply_template(template, dict(doc)))


def answers_in_cell(cell: str, file: str | None) -> list[str]:
    """The answers that a cell of a CSV or TSV file lists. Other formats have real lists, so texts stay texts."""
    is_table = file is not None and format_suffix(Path(file)) in (".csv", ".tsv")
    return [text.strip() for text in listed_texts(cell) or () if text.strip()] if is_table else []


def listed_texts(cell: str) -> list[str] | None:
    """The texts of a list that pandas, numpy, JSON or R wrote into a table's cell. None if it is no such list."""
    if not _LIST.fullmatch(cell.strip()):
        return None
    # Python does not know all of JSON's escapes.
    with suppress(ValueError):
        return list(json.loads(cell))
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]
    return None
