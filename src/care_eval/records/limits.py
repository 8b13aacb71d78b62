"""What one input may hold. Each limit is far above real use, and docs/limits.md states it."""

from pathlib import Path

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
