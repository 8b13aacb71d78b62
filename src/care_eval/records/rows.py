"""Files that hold rows: corpora, generations and score tables."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from care_eval.errors import UserError
from care_eval.records.delimited import delimited_records
from care_eval.records.json_rows import json_lines_records, json_records
from care_eval.records.plain_text import plain_records
from care_eval.records.record import Record
from care_eval.records.text import format_suffix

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
