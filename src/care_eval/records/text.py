"""Opening a user's file, gzipped or not, as bytes or as text."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from care_eval.errors import UserError


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for `Scores.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """UTF-8, UTF-16 or UTF-32, with line ends as they are written."""
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), newline="")


def not_unicode(path: Path, error: UnicodeDecodeError, first_line: int) -> UserError:
    """`first_line` is the line in which the bytes that were being decoded begin."""
    line = first_line + error.object[: error.start].count(b"\n")
    return UserError(f"{path}, line {line} is not UTF-8 or UTF-16 text. Save the file as UTF-8.")
