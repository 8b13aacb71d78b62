"""Opening a user's file, gzipped or not, as bytes or as text, within the limits that docs/limits.md states."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from care_eval.errors import UserError

#: The most that a line, a row or an item of a JSON list may hold.
MAX_ROW_CHARACTERS = 2**24
MAX_ZIP_MEMBERS = 1_000_000
# Text packs to about a third. A small file of repeats packs far better, and does no harm.
_MAX_UNPACKING_RATIO, _ALWAYS_UNPACKED_BYTES = 100, 2**28

# UTF-16 without a byte-order mark can be valid UTF-8, or valid in the other byte order, so decoding raises no error.
_GARBLED = re.compile(
    r"""[\0-\x08\x0e-\x1a][^\0-\x08\x0e-\x1a][\0-\x08\x0e-\x1a]  # the halves of letters, as control characters
    | [\r\n]\0 | [\x01-\x08\x0e-\x1a][^\0\r\n]*\0[\r\n]  # half of a line end
    | \u0a00  # a line feed whose bytes are swapped""",
    re.VERBOSE,
)


class TooLarge(UserError):
    """An input passes a limit."""


def unpacking_limit(path: Path) -> int:
    return max(_ALWAYS_UNPACKED_BYTES, _MAX_UNPACKING_RATIO * path.stat().st_size)


def unpacks_too_far(path: Path) -> TooLarge:
    return TooLarge(
        f"{path} unpacks to more than the limit of {unpacking_limit(path) / 2**20:,.0f} MiB for a file of its size. "
        "If you trust it, unpack it yourself and give smaller or plain files."
    )


def too_long(path: Path, place: str) -> TooLarge:
    return TooLarge(
        f"{path}, {place} passes the limit of {MAX_ROW_CHARACTERS:,} characters for a row. "
        "Check its quotes and line ends, or split it."
    )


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


def read_pieces(path: Path, size: int = 2**16) -> Iterator[tuple[int, str]]:
    """The lines with their numbers and their ends as written. A line above `size` comes in several pieces."""
    with open_bytes(path) as file:
        start, number = file.peek(4), 1
        encoding = json.detect_encoding(start)
        if _GARBLED.search(start.decode(encoding, "ignore")):
            raise _not_text(path, number)
        text = io.TextIOWrapper(file, encoding, newline="")
        try:
            while piece := text.readline(size):
                yield number, piece
                if piece.endswith(("\n", "\r")):
                    number += 1
        except UnicodeDecodeError as error:
            raise _not_text(path, number + error.object.count(b"\n", 0, error.start)) from None


def _not_text(path: Path, number: int) -> UserError:
    return UserError(f"{path}, line {number} is not UTF-8, or UTF-16 with a byte-order mark. Save the file as UTF-8.")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in read_pieces(path, MAX_ROW_CHARACTERS + 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_long(path, f"line {number}")
        yield number, line
