"""The one reader for users' files: corpora, generations and score tables."""

import csv
import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from care_eval.errors import UserError

_FORMATS = ".jsonl, .json, .csv, .tsv, .parquet or .txt, gzipped or not"
_MAX_FIELD_CHARACTERS = 2**27


@dataclass(frozen=True)
class Record:
    """One row. Field names are in lower case, with _ for spaces."""

    place: str
    fields: dict[str, Any]

    def value(self, name: str) -> Any:
        if name not in self.fields:
            found = ", ".join(self.fields)[:200] or "none"
            raise UserError(f"{self.place} has no field {name!r} (it has: {found}). Add or rename one.")
        return self.fields[name]

    def text(self, name: str) -> str:
        """The field as text; null is the empty text."""
        value = self.value(name)
        if value is not None and not isinstance(value, str):
            raise UserError(f"{self.place}: {name} must be text, not {value!r:.60}.")
        if value and not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise UserError(f"{self.place}: {name} holds half of a surrogate pair. Save it as valid Unicode.")
        return value or ""

    def number(self, name: str) -> float:
        """The field as a number; NaN if it is null or blank."""
        value = self.value(name)
        if value is None or (isinstance(value, str) and not value.strip()):
            return math.nan
        try:
            if not isinstance(value, bool) and not math.isinf(number := float(value)):
                return number
        except (TypeError, ValueError):
            pass
        raise UserError(f"{self.place}: {name} must be a finite number such as 0.25, not {value!r:.60}.")


def read_records(path: Path) -> Iterator[Record]:
    """Stream a file's rows, by its suffix. A line of plain text is a row with the field `text`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _READERS:
        raise UserError(f"Cannot tell the format of {path}. Give a file that ends in {_FORMATS}.")
    try:
        for place, fields in _READERS[suffix](path):
            yield _record(f"{path}, {place}", fields)
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _record(place: str, fields: Any) -> Record:
    if not isinstance(fields, Mapping):
        raise UserError(f'{place} must be an object such as {{"text": "..."}}, not {fields!r:.60}.')
    named = {column_name(name): value for name, value in fields.items()}
    if len(named) < len(fields):
        raise UserError(f"{place} has field names that differ only in case or spaces. Rename one.")
    return Record(place, named)


Rows = Iterator[tuple[str, Any]]


def _open_text(path: Path, newline: str | None = None) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline=newline)


def _lines(path: Path) -> Rows:
    with _open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield f"line {number}", line.rstrip("\n")


def _plain_text(path: Path) -> Rows:
    return ((place, {"text": line}) for place, line in _lines(path))


def _json_lines(path: Path) -> Rows:
    for place, line in _lines(path):
        try:
            yield place, json.loads(line)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, {place} is not JSON: {error.msg}. Put one object on each line.") from None


def _json(path: Path) -> Rows:
    with _open_text(path) as file:
        try:
            content = json.load(file)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise UserError(f"{path}, line {error.lineno} is not JSON: {error.msg}. Mend it.") from None
            # `datasets` and pandas write JSON Lines under this suffix.
            yield from _json_lines(path)
            return
    for number, item in enumerate(content if isinstance(content, list) else [content], start=1):
        yield f"item {number}", item


def _delimited(path: Path) -> Rows:
    csv.field_size_limit(_MAX_FIELD_CHARACTERS)
    with _open_text(path, newline="") as file:
        first = file.readline()
        delimiter = "\t" if ".tsv" in path.name.lower() else max(",;\t", key=first.count)
        reader = csv.reader(chain([first], file), delimiter=delimiter, strict=True)
        header: list[str] = []
        for row in reader:
            place = f"line {reader.line_num}"
            # In a file of one column a quoted "" is an empty text; any other row without a value is blank.
            if not "".join(row).strip() and (len(row) != 1 or len(header) != 1):
                continue
            if not header:
                header = [name or f"column {number}" for number, name in enumerate(row, start=1)]
                if len(set(header)) < len(header):
                    raise UserError(f"{path}, {place} names a column twice. Rename one.")
            elif len(row) != len(header):
                raise UserError(
                    f"{path}, {place} has {len(row)} values, but the header has {len(header)}. "
                    f"Put the header first, and quote values that hold {delimiter!r}."
                )
            else:
                yield place, dict(zip(header, row, strict=True))


def _parquet(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        try:
            rows = chain.from_iterable(batch.to_pylist() for batch in pq.ParquetFile(file).iter_batches(1024))
            for number, row in enumerate(rows, start=1):
                yield f"row {number}", row
        except pa.ArrowException as error:
            raise OSError(error) from None


_READERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _delimited,
    ".tsv": _delimited,
    ".parquet": _parquet,
    ".txt": _plain_text,
}
