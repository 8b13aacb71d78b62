"""What one input may hold. Each limit is far above real use, and docs/limits.md states it."""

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

#: Of a line, a row or an item of a JSON list.
MAX_ROW_CHARACTERS = 2**24
MAX_NESTING = 100
MAX_JSON_DOCUMENT_CHARACTERS = 2**26
MAX_YAML_DOCUMENT_CHARACTERS = 2**20
MAX_YAML_VALUES = 1_000_000
MAX_ZIP_MEMBERS = 1_000_000
# Text packs to about a third. A small file of repeats packs far better, and does no harm.
MAX_UNPACKING_RATIO, ALWAYS_UNPACKED_BYTES = 100, 2**28


class TooLarge(UserError):
    """An input passes a limit."""


def unpacking_limit(path: Path) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO * path.stat().st_size)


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


_PIECE_CHARACTERS = 2**16
_CONTROLS = re.compile("[\0-\x08\x0e-\x1a]")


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
                if number <= 2 and _is_misread(piece, text.encoding):
                    raise _not_text(path, number)
                yield number, piece
                number += piece[-1] in "\r\n"
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start)
            raise _not_text(path, number) from None


def _is_misread(line: str, encoding: str) -> bool:
    """Unmarked UTF-16 can pass for UTF-8, with half of a line end left over, or for the other byte order."""
    if encoding == "utf-8":
        # A text of fixed width may be padded with nulls.
        text = line[:_PIECE_CHARACTERS].rstrip("\0\r\n")
        controls = len(_CONTROLS.findall(text))
        return line[0] == "\0" or 4 * controls > len(text) or (controls > 0 and line.endswith(("\0\n", "\0\r")))
    # A line feed and a space with their bytes swapped.
    return encoding.endswith(("-le", "-be")) and ("\u0a00" in line or ("\u2000" in line and " " not in line))


def _not_text(path: Path, number: int) -> UserError:
    return UserError(f"{path}, line {number} is not UTF-8, or UTF-16 with a byte-order mark. Save the file as UTF-8.")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in read_pieces(path, MAX_ROW_CHARACTERS + 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_long(path, f"line {number}")
        yield number, line
