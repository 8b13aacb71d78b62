"""A task's items: choosing them, reading their fields, and the question that each becomes."""

import ast
import heapq
import json
import math
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from unicodedata import normalize

from care_eval.errors import UserError
from care_eval.records.files import format_suffix
from care_eval.study.keys import PARTS, in_part, item_rank

if TYPE_CHECKING:
    from care_eval.records import Record


#: An item as it is stored. Keys that begin with _ are added to its own fields.
Doc = dict[str, Any]
#: What was taken from an answer, or None if it gives nothing; and the right answer, or None if that is not known.
ReadOut = tuple[Any, Any]
Row = TypeVar("Row")
_ADDED = ("_prompt", "_until", "_answer", "_answers", "_numbers", "_is_cut", "_has_items_as_shots")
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


def times_asked(question: Question, prompt: str) -> int:
    """How often a prompt has the item's question, whatever its spacing and case. An example gives a second away."""
    return bare(prompt).count(bare(question.text))


def bare(text: str) -> str:
    return "".join(normalize("NFKC", text).casefold().split())


def select_items(records: Iterable[Row], samples: int, origin: str, part: str = "") -> dict[int, Row]:
    """Picks rows at random and gives them by place in the file. All seeds get the same, so they can be paired."""
    own = (item for item in enumerate(records) if in_part(item[0], part))
    picked = heapq.nsmallest(samples, own, key=lambda item: item_rank(item[0]))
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
