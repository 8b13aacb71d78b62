"""CSV and TSV, as programs and spreadsheets write them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.records.files import MAX_ROW_CHARACTERS, format_suffix, read_lines, too_long
from care_eval.records.record import Record, decimal_mark, field_name

_MAX_TITLE_LINES, _MAX_HEADER_CHARACTERS = 50, 2**16

# What a title seldom passes, and a document seldom falls short of.
_TITLE_WORDS, _TITLE_CHARACTERS, _TITLE_ROWS = 7, 60, 3

Note = Callable[[str], None]
Lines = Iterator[tuple[int, str]]
#: A row's place, its values, and the lines that it was read from.
Rows = Iterator[tuple[str, list[str], list[str]]]


class _Header(NamedTuple):
    """A line that may be the header. Of two, the better one is the greater."""

    known_columns: int
    #: Minus the number of lines above it.
    earliness: int
    delimiters: int
    delimiter: str


def delimited_records(
    path: Path, columns: Collection[str], skipped: Counter[str], note: Note = lambda _: None
) -> Iterator[Record]:
    """The header is the line near the top that names most of `columns`, or else the first."""

    @cache
    def decimal_marks() -> set[str]:
        values = (value for row in _table(path, columns, Counter(), lambda _: None) for value in row.fields.values())
        return {mark for value in values if (mark := decimal_mark(value.strip()))}

    return _table(path, columns, skipped, note, decimal_marks)


def _table(
    path: Path, columns: Collection[str], skipped: Counter[str], note: Note, marks: Callable[[], set[str]] = set
) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = _from_first_filled(read_lines(path), skipped)
    top, found = _find_header(lines, columns, "\t" if format_suffix(path) == ".tsv" else ",;\t")
    if found is None:
        return
    above, delimiter = top[: -found.earliness], found.delimiter
    rows = _rows(path, chain(top[len(above) :], lines), delimiter, top[len(above)][1])
    if len(columns) == 1:
        _require_titles(path, top[: len(above) + 1], delimiter, *columns)
    if format_suffix(path) == ".tsv":
        rows = _without_stray_quotes(path, rows, note)
    place, header, _ = next(rows)
    names = [field_name(name) or f"column_{number}" for number, name in enumerate(header, start=1)]
    if len(set(names)) < len(names):
        raise UserError(f"{place} has column names that are equal, or differ only in case or spaces. Rename one.")
    for number, line in above:
        values = [value for value in _split(line, delimiter) if value.strip()]
        if len(values) >= max(3, sum(map(bool, header))):
            raise UserError(f"{path}, line {number} looks like data, but stands above the header. Move or remove it.")
        skipped["line above the header" if values else "blank line"] += 1
    for place, row, _ in rows:
        # In a file of one column a quoted "" is an empty text; any other row without a value is blank.
        if not any(map(str.strip, row)) and (len(row) != 1 or len(header) != 1):
            skipped["blank line"] += 1
        elif len(row) != len(header):
            raise UserError(
                f"{place} has {len(row)} value{'s' * (len(row) > 1)}, but the header has {len(header)}. "
                f"Quote values that hold {delimiter!r}, and remove lines that are no rows."
            )
        elif len(header) > 1 and row[1:] == header[1:] and row[0].lstrip("\ufeff") == header[0]:
            skipped["repeated header"] += 1
        else:
            yield Record(place, dict(zip(names, row, strict=True)), marks, header)


def _require_titles(path: Path, top: list[tuple[int, str]], delimiter: str, column: str) -> None:
    """The last line has the one needed name, but so may a document: all above it would be lost as titles."""

    def is_data(value: str) -> bool:
        is_long = len(value.split()) > _TITLE_WORDS or len(value) > _TITLE_CHARACTERS
        return is_long or value.endswith(tuple(".!?。"))

    *above, header = ([value.strip() for value in _split(line, delimiter) if value.strip()] for _, line in top)
    full = [row for row in above if len(row) >= len(header)]
    is_row = any(is_data(name) or name.isdecimal() for name in header) or (len(full) > 1 and " " in "".join(header))
    has_data = len(full) > _TITLE_ROWS or any(row[0].isdecimal() or any(map(is_data, row)) for row in full if row)
    if (full and is_row) or has_data or _ends_open(top[:-1], delimiter):
        raise UserError(
            f"{path}, line {top[0][0]} looks like data or another header, but only line {top[-1][0]} names the "
            f"column {column!r}. Make the header the first line, with that name in it."
        )


def _ends_open(lines: list[tuple[int, str]], delimiter: str) -> bool:
    return list(csv.reader([*(line for _, line in lines), "end"], delimiter=delimiter))[-1] != ["end"]


def _without_stray_quotes(path: Path, rows: Rows, note: Note) -> Rows:
    """Many programs write tabs between raw texts, where a quote is no more than a quote."""
    joined, unquoted, is_raw = [], [], False
    for place, row, lines in rows:
        filled = [line for line in lines if line.strip()]
        if len(lines) > 1 and len(row) > 1 and all(line.count("\t") == len(row) - 1 for line in filled):
            raise UserError(
                f"{place} has a quote that closes {len(lines) - 1} lines on, and each of these could be a row. "
                "Write raw text as JSON Lines."
            )
        if len(lines) > 1 and len(row) == 1:
            joined.append(place)
        elif len(lines) == 1 and '"' in lines[0]:
            values = lines[0].split("\t")
            unquoted += [place] * any(value.startswith('"') for value in values)
            is_raw |= not any(value.startswith('"') for value in values)
        yield place, row, lines
    for places, what in ((joined, "join several lines into one text"), (unquoted * is_raw, "were taken off a value")):
        if places:
            where = f"{len(places)} rows from {places[0].rpartition(', ')[2]} on"
            note(f"{path.name}: quotes {what} in {where}. If they are part of the text, write it as JSON Lines")


def _from_first_filled(lines: Lines, skipped: Counter[str]) -> Iterator[tuple[int, str]]:
    for number, line in lines:
        if line.strip(',;\t" \r\n'):
            yield number, line
            yield from lines
        else:
            skipped["blank line"] += 1


def _find_header(
    lines: Lines, columns: Collection[str], delimiters: str
) -> tuple[list[tuple[int, str]], _Header | None]:
    """The lines that had to be read, and the best of them."""
    top: list[tuple[int, str]] = []
    found: list[_Header] = []
    for number, line in lines:
        for delimiter in delimiters:
            known = {*map(field_name, _split(line, delimiter))}.intersection(columns)
            found.append(_Header(len(known), -len(top), line.count(delimiter), delimiter))
        top.append((number, line))
        is_complete = max(found).known_columns == len(columns)
        if is_complete or len(line) > _MAX_HEADER_CHARACTERS or len(top) > _MAX_TITLE_LINES:
            break
    # A file of one column has no delimiter to count, and gets the first.
    return top, max(found, key=lambda header: header[:3], default=None)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])


def _rows(path: Path, lines: Lines, delimiter: str, header: str) -> Rows:
    """Each row with the line that it begins in. The header shows how the file pads its values and ends its lines."""
    first = length = quotes = 0
    read: list[str] = []
    line_end = header[len(header.rstrip("\r\n")) :] or "\n"
    is_padded = 0 < header.count(f"{delimiter} ") == header.count(delimiter)

    def plain_lines() -> Iterator[str]:
        nonlocal first, length, quotes
        for number, line in lines:
            first, length = first or number, length + len(line)
            if length > MAX_ROW_CHARACTERS:
                raise too_long(path, f"line {first}")
            read.append(line)
            if is_padded:
                line, quotes = _unpadded(line, delimiter, quotes), quotes + line.count('"')
            yield line.removesuffix(line_end) + "\n" if line.endswith(line_end) else line

    try:
        for row in csv.reader(plain_lines(), delimiter=delimiter, strict=True):
            yield f"{path}, line {first}", row, read.copy()
            read.clear()
            first = length = quotes = 0
    except csv.Error as error:
        raise UserError(
            f"{path}, line {first} has a quote that is not closed where its value ends ({error}). "
            'Put the whole value in quotes, and write "" for a quote inside it.'
        ) from None


def _unpadded(line: str, delimiter: str, quotes_before: int) -> str:
    """Without one space after each delimiter. csv would take all, and with them a continuation's leading space."""
    parts, outside = line.split('"'), slice(quotes_before % 2, None, 2)
    parts[outside] = [re.sub(f"{delimiter}(?: ++\\Z| )", delimiter, part) for part in parts[outside]]
    return '"'.join(parts)
