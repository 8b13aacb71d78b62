"""Opening a user's file, gzipped or not, as bytes or as lines."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.records.limits import MAX_ROW_CHARACTERS, too_long, unpacking_limit, unpacks_too_far

_PIECE_CHARACTERS = 2**16


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Scores.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            if is_gzipped(path):
                # Unpacking alone is far quicker than parsing, so the refusal is too.
                if file.seek(unpacking_limit(path) + 1) > unpacking_limit(path):
                    raise unpacks_too_far(path)
                file.seek(0)
            yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def read_pieces(path: Path, size: int = _PIECE_CHARACTERS) -> Iterator[tuple[int, str]]:
    """The lines with their numbers and their ends as written. A line above `size` comes in several pieces."""
    with open_bytes(path) as file:
        text, number = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), newline=""), 1
        try:
            while piece := text.readline(size):
                yield number, piece
                number += piece[-1] in "\r\n"
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start)
            raise not_text(path, number) from None


def not_text(path: Path, number: int) -> UserError:
    return UserError(f"{path}, line {number} is not UTF-8, or UTF-16 with a byte-order mark. Save the file as UTF-8.")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in read_pieces(path, MAX_ROW_CHARACTERS + 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_long(path, f"line {number}")
        yield number, line
