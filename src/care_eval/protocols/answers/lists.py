"""A list of texts in a table's cell, as pandas, numpy, JSON or R writes it."""

import ast
import json
import re
import warnings
from contextlib import suppress
from pathlib import Path

from care_eval.records.files import format_suffix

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
