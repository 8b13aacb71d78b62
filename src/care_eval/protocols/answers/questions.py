"""What a task with marked answers declares: a question per item, and marks for the answers."""

import ast
import heapq
import json
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast
from unicodedata import normalize

from care_eval.deferred import Function, deferred_imports
from care_eval.errors import UserError
from care_eval.records.files import format_suffix
from care_eval.study.declarations.task import Task
from care_eval.study.keys import PARTS, digest, in_part

with deferred_imports():
    from care_eval.protocols.answers.marks import answer_scorer, answers_and_items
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


@dataclass(frozen=True)
class Question:
    text: str
    #: What the answer is made to begin with, after a chat template.
    opening: str = ""
    #: Earlier questions with their answers.
    turns: tuple[tuple[str, str], ...] = ()
    system: str = ""


#: By an item's number. It is told whether the model has a chat template.
Asked = Callable[[bool], Mapping[int, tuple[Doc, Question]]]


def _left_to_the_subclass(*given: object) -> NoReturn:
    raise TypeError("This task has no `ask`.")


@dataclass(frozen=True, kw_only=True)
class AnswerTask(Task):
    #: (records) -> docs. Checks the fields, and keeps those that `ask` and `mark` need.
    read: Function
    #: (doc, worked examples, whether it goes into a chat template) -> Question. Not needed with a `template`.
    ask: Function = _left_to_the_subclass
    mark: Function = field()
    #: Whether `mark` takes the score shard in place of the sandbox, and its marks are stored: they depend on the
    #: clock, or on code that the reader of an archive must not run.
    keeps_marks: bool = False
    #: The fields that give the answer away, which a template may show only in worked examples.
    secret: tuple[str, ...] = ()
    check: Function | None = check_items
    prompts: Function = ask_questions
    scorer: Function = answer_scorer
    answered: Function = answers_and_items
    prompt_tokens: int = 200
    holds_out: bool = True

    #: Of its table.
    title: str = ""
    caption: str = ""
    #: The marks besides `score` that its table holds.
    further: tuple[str, ...] = ()
    #: Those of them that are printed, written as in `Shown`.
    shown: str = ""

    @property
    def stores_marks(self) -> bool:
        return self.runs_code or self.keeps_marks

    def docs(self, records: Sequence["Record"], corpus: "Corpus") -> list[Doc]:
        return cast(list[Doc], self.read(records))

    def question(self, doc: Doc, shots: Sequence[Doc] = (), chat: bool = False) -> Question:
        return cast(Question, self.ask(doc, shots, chat))

    def leaks(self, prompts: Sequence["Prompt"]) -> int:
        asked = (times_asked(self, json.loads(p.reference), _UNKNOWN.sub(" ", p.prefix)) for p in prompts)
        return sum(times > 1 for times in asked) if self.shots else 0


def times_asked(task: AnswerTask, doc: Doc, prompt: str) -> int:
    """How often a prompt has the item's question, whatever its spacing and case. An example gives a second away."""
    return bare(prompt).count(bare(task.question(doc).text))


def bare(text: str) -> str:
    return "".join(normalize("NFKC", text).casefold().split())


def select_items(records: Iterable[Row], samples: int, origin: str, part: str = "") -> dict[int, Row]:
    """By place in the file. Picked at random, but alike for all seeds, so that items can be paired."""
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


_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# numpy puts no commas between them, so Python would read them as one text. It may also name their type.
_ITEMS = rf"\s*(?:(?:{_TEXT}|np\.str_\((?:{_TEXT})\))[\s,]*)*"
_LIST = re.compile(rf"(?:c?\(|[\[{{]){_ITEMS}[\])}}]|array\(\[{_ITEMS}\](?:,\s*dtype=object)?\)")


def answers_in_cell(cell: str, file: str | None) -> list[str]:
    """Empty unless it is such a list. Other formats have lists of their own, so their texts stay texts."""
    is_table = file is not None and format_suffix(Path(file)) in (".csv", ".tsv")
    return [text.strip() for text in listed_texts(cell) or () if text.strip()] if is_table else []


def listed_texts(cell: str) -> list[str] | None:
    if not _LIST.fullmatch(cell.strip()):
        return None
    # Python does not know all of JSON's escapes.
    with suppress(ValueError):
        return list(json.loads(cell))
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        return [ast.literal_eval(text) for text in re.findall(_TEXT, cell)]
    return None
