"""JSON Lines, and JSON lists of any size."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.records.limits import MAX_ROW_CHARACTERS, too_long
from care_eval.records.record import Record, as_record
from care_eval.records.strict_json import describe_fault, parse_json, parse_json_at
from care_eval.records.text import read_lines, read_pieces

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
