"""A list of texts in a table's cell, as pandas, numpy, JSON or R writes it."""

import ast
import re
import warnings
from pathlib import Path

from care_eval.records.text import format_suffix

_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# numpy puts no commas between them, so Python would read them as one text.
_LIST = re.compile(rf"(?:c?\(|[\[{{])\s*(?:(?:{_TEXT})[\s,]*)*[\])}}]")


def answers_in_cell(cell: str, file: str | None) -> list[str]:
    """Empty unless it is such a list. Other formats have lists of their own, so their texts stay texts."""
    is_table = file is not None and format_suffix(Path(file)) in (".csv", ".tsv")
    return [text.strip() for text in listed_texts(cell) or () if text.strip()] if is_table else []


def listed_texts(cell: str) -> list[str] | None:
    if not _LIST.fullmatch(cell.strip()):
        return None
    with warnings.catch_warnings(action="ignore"):
        try:
            return [ast.literal_eval(text) for text in re.findall(_TEXT, cell)]
        except (SyntaxError, ValueError):
            return None
