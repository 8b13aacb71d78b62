"""CSV and TSV, as programs and spreadsheets write them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import chain
from pathlib import Path

from care_eval.errors import UserError
from care_eval.records.files import MAX_ROW_CHARACTERS, format_suffix, read_lines, too_long
from care_eval.records.record import Record, decimal_mark, field_name

_MAX_TITLE_LINES, _MAX_HEADER_CHARACTERS = 50, 2**16
# In a table of one or two columns a title can fill a row. More such rows than these are taken for data.
_MAX_FULL_TITLES = 3

# What is skipped is counted under these names, in which {s} is the plural's ending.
BLANK_LINE, _TITLE, _REPEATED_HEADER = "blank line{s}", "line{s} above the header", "repeated header{s}"

Note = Callable[[str], None]
Lines = Iterator[tuple[int, str]]
#: The number of a row's first line, its values, and the lines that it was read from.
Rows = Iterator[tuple[int, list[str], list[str]]]


def delimited_records(path: Path, columns: Collection[str], skipped: Counter[str], note: Note) -> Iterator[Record]:
    """The header is the line near the top that names most of `columns`, or else the first."""

    @cache
    def decimal_marks() -> set[str]:
        rows = delimited_records(path, columns, Counter(), lambda _: None)
        return {mark for row in rows for value in row.fields.values() if (mark := decimal_mark(value.strip()))}

    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    is_tsv = format_suffix(path) == ".tsv"
    lines = _from_first_filled(read_lines(path), skipped)
    top, above, delimiter = _find_header(lines, columns, "\t" if is_tsv else ",;\t")
    if not top:
        return
    _skip_titles(path, top[: above + 1], delimiter, skipped)
    rows = _rows(path, chain(top[above:], lines), delimiter, top[above][1])
    if is_tsv:
        rows = _without_stray_quotes(path, rows, note)
    number, header, _ = next(rows)
    names = [field_name(name) or f"column_{column}" for column, name in enumerate(header, start=1)]
    if len(set(names)) < len(names):
        raise UserError(
            f"{path}, line {number} has column names that are equal, or differ only in case or spaces. Rename one."
        )
    for number, row, _ in rows:
        # In a file of one column a quoted "" is an empty text; any other row without a value is blank.
        if not any(map(str.strip, row)) and (len(row) != 1 or len(header) != 1):
            skipped[BLANK_LINE] += 1
        elif len(row) != len(header):
            raise UserError(
                f"{path}, line {number} has {len(row)} value{'' if len(row) == 1 else 's'}, but the header has "
                f"{len(header)}. Quote values that hold {delimiter!r}, and remove lines that are no rows."
            )
        elif len(header) > 1 and row[1:] == header[1:] and row[0].lstrip("\ufeff") == header[0]:
            skipped[_REPEATED_HEADER] += 1
        else:
            yield Record(f"{path}, line {number}", dict(zip(names, row, strict=True)), decimal_marks, header)


def _from_first_filled(lines: Lines, skipped: Counter[str]) -> Lines:
    for number, line in lines:
        if line.strip(',;\t" \r\n'):
            yield number, line
            yield from lines
        else:
            skipped[BLANK_LINE] += 1


def _find_header(lines: Lines, columns: Collection[str], delimiters: str) -> tuple[list[tuple[int, str]], int, str]:
    """The lines that had to be read, how many of them stand above the header, and its delimiter."""
    top: list[tuple[int, str]] = []
    most_known, above, delimiter = -1, 0, ""
    for number, line in lines:
        # Of delimiters that give as many known names, the most frequent wins.
        for each in sorted(delimiters, key=line.count, reverse=True):
            if (known := len({*map(field_name, _values(line, each))}.intersection(columns))) > most_known:
                most_known, above, delimiter = known, len(top), each
        top.append((number, line))
        if most_known == len(columns) or len(line) > _MAX_HEADER_CHARACTERS or len(top) > _MAX_TITLE_LINES:
            break
    return top, above, delimiter


def _values(line: str, delimiter: str) -> list[str]:
    """The line's values, without the blank ones."""
    row = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])
    return [value for value in row if value.strip()]


def _skip_titles(path: Path, top: list[tuple[int, str]], delimiter: str, skipped: Counter[str]) -> None:
    """`top` ends with the header. A row may hold a column's name too, and those above it must not pass for titles."""
    *above, header = (_values(line, delimiter) for _, line in top)
    full = [number for (number, _), row in zip(top, above, strict=False) if len(row) >= max(1, len(header))]
    adjoins = bool(full) and full[-1] == top[-2][0]
    is_data = len(full) > _MAX_FULL_TITLES or (len(header) == 2 and adjoins) or (len(header) > 2 and bool(full))
    # Under an open quote, the header would be a line within a value.
    is_quoted = list(csv.reader([*(line for _, line in top[:-1]), "end"], delimiter=delimiter))[-1] != ["end"]
    if is_data or is_quoted:
        raise UserError(
            f"{path}, line {full[0] if full else top[0][0]} looks like data or another header, but line {top[-1][0]} "
            "has the names of the needed columns. Make the header the first line, with those names in it."
        )
    skipped.update(_TITLE if row else BLANK_LINE for row in above)


def _without_stray_quotes(path: Path, rows: Rows, note: Note) -> Rows:
    """Many programs write tabs between raw texts, where a quote is no more than a quote."""
    joined, unquoted, is_raw = [], [], False
    for number, row, lines in rows:
        filled = [line for line in lines if line.strip()]
        if len(lines) > 1 and len(row) > 1 and all(line.count("\t") == len(row) - 1 for line in filled):
            raise UserError(
                f"{path}, line {number} has a quote that closes {len(lines) - 1} lines on, and each of these could be "
                "a row. Write raw text as JSON Lines."
            )
        if len(lines) > 1 and len(row) == 1:
            joined.append(number)
        elif len(lines) == 1 and (lines[0].startswith('"') or '\t"' in lines[0]):
            unquoted.append(number)
        elif len(lines) == 1 and '"' in lines[0]:
            # A program that quotes values would have quoted this one.
            is_raw = True
        yield number, row, lines
    doubts = {"join several lines into one text": joined, "were taken off a value": unquoted if is_raw else []}
    for what, numbers in doubts.items():
        if numbers:
            where = f"{len(numbers)} rows from line {numbers[0]} on"
            note(f"{path.name}: quotes {what} in {where}. If they are part of the text, write it as JSON Lines")


def _rows(path: Path, lines: Lines, delimiter: str, header: str) -> Rows:
    """The header shows how the file pads its values and ends its lines."""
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
            yield first, row, read.copy()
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
