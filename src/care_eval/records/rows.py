"""Files that hold rows: corpora, generations and score tables."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.records.delimited import delimited_records
from care_eval.records.documents import describe_fault, parse_json, parse_json_at
from care_eval.records.files import MAX_ROW_CHARACTERS, format_suffix, read_lines, read_pieces, too_long
from care_eval.records.record import Record, as_record, field_name

_FORMATS = ".jsonl, .json, .csv, .tsv, .parquet or .txt, gzipped or not"


def print_note(note: str) -> None:
    print(f"Note: {note}.", file=sys.stderr)


def read_records(
    path: Path, columns: Collection[str] = (), note: Callable[[str], None] = print_note
) -> Iterator[Record]:
    """Stream a file's rows, by its suffix. A line of plain text is a row with the field `text`.

    `columns` are names by which to know the header of a table. `note` gets doubts, and a count of what was no row.
    """
    skipped: Counter[str] = Counter()
    yield from _records(path, columns, skipped, note)
    if skipped:
        note(f"{path.name}: skipped {' and '.join(_counted(*item) for item in skipped.items())}")


def _records(
    path: Path, columns: Collection[str], skipped: Counter[str], note: Callable[[str], None]
) -> Iterator[Record]:
    match format_suffix(path):
        case ".jsonl" | ".ndjson":
            return json_lines_records(path, skipped)
        case ".json":
            return json_records(path)
        case ".csv" | ".tsv":
            return delimited_records(path, columns, skipped, note)
        case ".txt":
            return plain_records(path, columns, skipped, note)
        case ".parquet":
            # Planning reads a config through this package, and must not wait for pyarrow.
            from care_eval.records.parquet import parquet_records

            return parquet_records(path)
    raise UserError(f"Cannot tell the format of {path}. Give a file that ends in {_FORMATS}.")


def _counted(what: str, count: int) -> str:
    plural = what.replace("line", "lines") if "line" in what else f"{what}s"
    return f"{count:,} {what if count == 1 else plural}"


_VISIBLE = re.compile(r"\S")
_WINDOW_CHARACTERS = 2**16
# A value that is cut off by the window's end fails within a keyword's or an escape's length of it.
_LONGEST_TOKEN = 16


def json_lines_records(path: Path, skipped: Counter[str]) -> Iterator[Record]:
    for number, line in read_lines(path):
        if line.isspace():
            skipped["blank line"] += 1
            continue
        try:
            # Files that were joined with `cat` keep their byte-order marks.
            value = parse_json(line.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {number} is not JSON: {describe_fault(error)}. "
                "Put one object on each line, or end a list's file name in .json."
            ) from None
        yield as_record(f"{path}, line {number}", value)


def json_records(path: Path) -> Iterator[Record]:
    """The items of a list or, as `datasets` and pandas write under this suffix, one object after another."""
    stream = _Stream(path)
    if not stream.skip("["):
        while stream.peek():
            yield as_record(f"{path}, line {stream.line}", stream.value())
        return
    number = 0
    while not stream.skip("]"):
        if number and not stream.skip(","):
            raise stream.fault("Expecting ',' or ']'")
        stream.peek()
        number += 1
        yield as_record(f"{path}, line {stream.line}, item {number}", stream.value())
    if stream.peek():
        raise stream.fault("Extra data after the list")


class _Stream:
    """A window on the file that is never much longer than one value."""

    def __init__(self, path: Path) -> None:
        self._path, self._pieces = path, read_pieces(path)
        self._text, self._at, self.line = "", 0, 1

    def peek(self) -> str:
        """The next visible character; empty at the end."""
        while not (found := _VISIBLE.search(self._text, self._at)):
            self._advance(len(self._text))
            if not self._widen():
                return ""
        self._advance(found.start())
        return found[0]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = parse_json_at(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                self._require_room(len(self._text) if is_cut else error.pos)
                if not (is_cut and self._widen()):
                    self._advance(error.pos)
                    raise self.fault(describe_fault(error)) from None
            else:
                self._require_room(end)
                self._advance(end)
                return value

    def fault(self, cause: str) -> UserError:
        return UserError(f"{self._path}, line {self.line} is not JSON: {cause}. Mend it.")

    def _require_room(self, end: int) -> None:
        if end - self._at > MAX_ROW_CHARACTERS:
            raise too_long(self._path, f"line {self.line}")

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _widen(self) -> bool:
        """Drops what has been read, and at least doubles the rest. False at the file's end."""
        pieces = [self._text[self._at :]]
        wanted = max(_WINDOW_CHARACTERS, len(pieces[0]))
        while wanted > 0 and (more := next(self._pieces, None)):
            pieces.append(more[1])
            wanted -= len(more[1])
        if len(pieces) > 1:
            self._text, self._at = "".join(pieces), 0
        return len(pieces) > 1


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
        return any(field_name(name).strip('"') in columns for name in re.split(f"[{delimiters}]", line))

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
