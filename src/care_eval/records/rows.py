"""Files that hold rows, such as corpora and score tables: the choice of a reader, and those for JSON and plain text."""

import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.records.delimited import BLANK_LINE, Lines, Note, delimited_records
from care_eval.records.documents import STRICT_JSON, json_fault
from care_eval.records.files import MAX_ROW_CHARACTERS, format_suffix, read_lines, read_pieces, too_long
from care_eval.records.record import Record, as_record, field_name

_FORMATS = ".jsonl, .json, .csv, .tsv, .parquet or .txt, gzipped or not"

_VISIBLE = re.compile(r"\S")
_WINDOW_CHARACTERS = 2**16
# A value that is cut off by the window's end fails within a keyword's or an escape's length of it.
_LONGEST_TOKEN = 16

# So much of a .txt file is searched for signs of another format.
_LINES_SEEN, _CHARACTERS_SEEN = 50, 2**20
_NAMES_ONLY = re.compile(r'"?\w*"?(?:[,;]"?\w+"?)*')
_JSON_ROW = re.compile(r'\{\s*"\w+"\s*:.*"text"\s*:.*\}|\{\s*"text"\s*:.*\}')


def print_note(note: str) -> None:
    print(f"Note: {note}.", file=sys.stderr)


def read_records(path: Path, columns: Collection[str] = (), note: Note = print_note) -> Iterator[Record]:
    """Stream a file's rows, by its suffix. A line of plain text is a row with the field `text`.

    `columns` are names by which to know the header of a table. `note` gets doubts, and a count of what was no row.
    """
    skipped: Counter[str] = Counter()
    match format_suffix(path):
        case ".jsonl" | ".ndjson":
            yield from _json_lines(path, _filled_lines(path, skipped))
        case ".json":
            yield from _json_items(path)
        case ".csv" | ".tsv":
            yield from delimited_records(path, columns, skipped, note)
        case ".txt":
            yield from _plain_texts(path, _filled_lines(path, skipped), {"text", *columns}, note)
        case ".parquet":
            # Planning reads a config through this package, and must not wait for pyarrow.
            from care_eval.records.parquet import parquet_records

            yield from parquet_records(path)
        case _:
            raise UserError(f"Cannot tell the format of {path}. Give a file that ends in {_FORMATS}.")
    if counts := [f"{count:,} {what.format(s='' if count == 1 else 's')}" for what, count in skipped.items()]:
        note(f"{path.name}: skipped {' and '.join(counts)}")


def _filled_lines(path: Path, skipped: Counter[str]) -> Lines:
    for number, line in read_lines(path):
        if line.isspace():
            skipped[BLANK_LINE] += 1
        else:
            yield number, line


def _json_lines(path: Path, lines: Lines) -> Iterator[Record]:
    for number, line in lines:
        try:
            # Files that were joined with `cat` keep their byte-order marks.
            value = STRICT_JSON.decode(line.removeprefix("\ufeff").strip())
        except ValueError as error:
            raise UserError(
                f"{path}, line {number} is not JSON: {json_fault(error)}. "
                "Put one object on each line, or end a list's file name in .json."
            ) from None
        yield as_record(f"{path}, line {number}", value)


def _json_items(path: Path) -> Iterator[Record]:
    """The items of a list or, as `datasets` and pandas write under this suffix, one object after another."""
    window = _JsonWindow(path)
    if not window.skip("["):
        while window.peek():
            yield as_record(f"{path}, line {window.line}", window.value())
        return
    number = 0
    while not window.skip("]"):
        if number and not window.skip(","):
            raise window.fault("Expecting ',' or ']'")
        window.peek()
        number += 1
        yield as_record(f"{path}, line {window.line}, item {number}", window.value())
    if window.peek():
        raise window.fault("Extra data after the list")


class _JsonWindow:
    """A part of the file that is never much longer than one value.

    ijson would stream too, but it refuses the NaN that Python writes, and knows neither lines nor a value's length.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._pieces = path, read_pieces(path)
        self._text, self._at, self.line = "", 0, 1

    def peek(self) -> str:
        """The next visible character, or an empty text at the file's end."""
        while not (found := _VISIBLE.search(self._text, self._at)):
            self._advance(len(self._text))
            if not self._widen():
                return ""
        self._advance(found.start())
        return found[0]

    def skip(self, character: str) -> bool:
        if found := self.peek() == character:
            self._at += 1
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = STRICT_JSON.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                self._require_room(len(self._text) if is_cut else error.pos)
                if not (is_cut and self._widen()):
                    self._advance(error.pos)
                    raise self.fault(json_fault(error)) from None
            except ValueError as error:
                raise self.fault(json_fault(error)) from None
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
        rest = self._text[self._at :]
        if more := _take(self._pieces, max(_WINDOW_CHARACTERS, len(rest))):
            self._text, self._at = rest + "".join(piece for _, piece in more), 0
        return bool(more)


def _take(lines: Lines, characters: int) -> list[tuple[int, str]]:
    """The next lines, until they have so many characters."""
    taken = []
    while characters > 0 and (line := next(lines, None)):
        taken.append(line)
        characters -= len(line[1])
    return taken


def _plain_texts(path: Path, lines: Lines, columns: set[str], note: Note) -> Iterator[Record]:
    if top := _take(islice(lines, _LINES_SEEN), _CHARACTERS_SEEN):
        _refuse_other_formats(path, top, columns, note)
    for number, line in chain(top, lines):
        yield Record(f"{path}, line {number}", {"text": line.rstrip()})


def _refuse_other_formats(path: Path, top: list[tuple[int, str]], columns: set[str], note: Note) -> None:
    """A spreadsheet saves a table as .txt, whose ids and header must not become part of the texts."""

    def names_a_column(line: str, delimiters: str) -> bool:
        return any(field_name(name).strip('"') in columns for name in re.split(f"[{delimiters}]", line))

    def refusal(number: int, what: str, suffix: str) -> UserError:
        return UserError(
            f"{path}, line {number} looks like {what}, but a .txt file holds one whole text on each line. "
            f"End its name in {suffix}; or, if these lines are the texts, write them as JSON Lines."
        )

    for number, line in top:
        if "\t" in line and names_a_column(line, "\t"):
            raise refusal(number, "the header of a table with tabs between its columns", ".tsv")
    number, first = top[0]
    if len(top) > 1 and _NAMES_ONLY.fullmatch(first.strip()) and names_a_column(first, ",;"):
        raise refusal(number, "the header of a table", ".csv")
    if _JSON_ROW.fullmatch(first[: 2**16].strip()):
        raise refusal(number, "a row of JSON Lines", ".jsonl")
    rows = [line.rstrip("\r\n").split("\t") for _, line in top]
    if len(rows) > 1 and len(set(map(len, rows))) == 1:
        filled = [column for column in zip(*rows, strict=True) if any(map(str.strip, column))]
        if len(filled) > 1 and any(all(len(value.split()) < 2 for value in column) for column in filled):
            raise refusal(number, "a row of a table with tabs between its columns", ".tsv, add a header")
        if len(filled) > 1:
            note(f"{path.name}: its lines have tabs as a table's do, and each whole line was read as one text")
