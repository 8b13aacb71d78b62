"""A text on each line, unless the lines are plainly those of a table."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from pathlib import Path

from care_eval.errors import UserError
from care_eval.records.record import Record, column_name
from care_eval.records.text import read_lines

_LINES_SEEN, _CHARACTERS_SEEN = 50, 2**20
_NAMES_ONLY = re.compile(r'"?\w*"?(?:[,;]"?\w+"?)*')
_JSON_ROW = re.compile(r'\{\s*"\w+"\s*:.*"text"\s*:.*\}|\{\s*"text"\s*:.*\}')


def plain_records(
    path: Path, columns: Collection[str], skipped: Counter[str], note: Callable[[str], None]
) -> Iterator[Record]:
    lines, top, seen = _filled(path, skipped), [], 0
    for number, line in lines:
        top.append((number, line))
        if len(top) == _LINES_SEEN or (seen := seen + len(line)) > _CHARACTERS_SEEN:
            break
    _refuse_header(path, top, {"text", *columns})
    rows = [line.rstrip("\r\n").split("\t") for _, line in top]
    if len(rows) > 1 and len(set(map(len, rows))) == 1:
        filled = [column for column in zip(*rows, strict=True) if any(map(str.strip, column))]
        if len(filled) > 1 and any(all(len(value.split()) < 2 for value in column) for column in filled):
            raise _no_plain_text(
                path, top[0][0], "a row of a table with tabs between its columns", ".tsv, add a header"
            )
        if len(filled) > 1:
            note(f"{path.name}: its lines have tabs as a table's do, and each whole line was read as one text")
    for number, line in chain(top, lines):
        yield Record(f"{path}, line {number}", {"text": line.rstrip()})


def _filled(path: Path, skipped: Counter[str]) -> Iterator[tuple[int, str]]:
    for number, line in read_lines(path):
        if line.isspace():
            skipped["blank line"] += 1
        else:
            yield number, line


def _refuse_header(path: Path, top: list[tuple[int, str]], columns: set[str]) -> None:
    def names_a_column(line: str, delimiters: str) -> bool:
        return any(column_name(name).strip('"') in columns for name in re.split(f"[{delimiters}]", line))

    for number, line in top:
        if "\t" in line and names_a_column(line, "\t"):
            raise _no_plain_text(path, number, "the header of a table with tabs between its columns", ".tsv")
    for number, line in top[:1]:
        if len(top) > 1 and _NAMES_ONLY.fullmatch(line.strip()) and names_a_column(line, ",;"):
            raise _no_plain_text(path, number, "the header of a table", ".csv")
        if _JSON_ROW.fullmatch(line[: 2**16].strip()):
            raise _no_plain_text(path, number, "a row of JSON Lines", ".jsonl")


def _no_plain_text(path: Path, number: int, what: str, fix: str) -> UserError:
    return UserError(
        f"{path}, line {number} looks like {what}, but a .txt file holds one whole text on each line. "
        f"End its name in {fix}; or, if these lines are the texts, write them as JSON Lines."
    )
