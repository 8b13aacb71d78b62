"""One row of a user's file, and its fields as text or as numbers."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from care_eval.errors import UserError, did_you_mean

# As R, pandas and spreadsheets write a missing number.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?(?:\d++(?:([.,])\d*+)?|([.,])\d++)(?:[eE][+-]?\d++)?")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Record:
    """One row. Field names are in lower case, with _ for spaces."""

    place: str
    fields: dict[str, Any]
    #: It finds the decimal marks of the file's other numbers, and is called only for a number such as 1,024.
    decimal_marks: Callable[[], Collection[str]] = field(default=frozenset, compare=False, repr=False)
    #: The names of `fields` as the file has them.
    names: Sequence[str] = field(default=(), compare=False, repr=False)

    @property
    def as_written(self) -> dict[str, Any]:
        return dict(zip(self.names, self.fields.values(), strict=False))

    def value(self, name: str) -> Any:
        if name not in self.fields:
            found, guess = ", ".join(self.fields)[:200] or "none", did_you_mean(name, self.fields)
            raise UserError(f"{self.place} has no field {name!r} (it has: {found}).{guess} Add or rename one.")
        return self.fields[name]

    def text(self, name: str) -> str:
        """The field as text; null is the empty text."""
        value = self.value(name)
        if value is not None and not isinstance(value, str):
            raise UserError(f"{self.place}: {name} must be text, not {value!r:.60}.")
        if value and not value.isascii() and _HALF_A_PAIR.search(value):
            raise UserError(f"{self.place}: {name} holds half of a surrogate pair. Save it as valid Unicode.")
        return value or ""

    def number(self, name: str) -> float:
        """The field as a number; NaN if it is null, blank or NA."""
        value = self.value(name)
        text = str(value).strip()
        if text.lower() in _MISSING:
            return math.nan
        if not _NUMBER.fullmatch(text) or math.isinf(number := float(text.replace(",", "."))):
            raise UserError(f"{self.place}: {name} must be a finite number such as 0.25, not {value!r:.60}.")
        doubtful = MAYBE_THOUSANDS.fullmatch(text) if isinstance(value, str) else None
        if doubtful and set(self.decimal_marks() or ".") != {doubtful[1]}:
            raise UserError(
                f"{self.place}: the {name} {text} could be {number:g} or {number * 1000:.0f}. "
                "Write numbers with one kind of decimal mark, and no mark for thousands."
            )
        return number


def decimal_mark(text: str) -> str | None:
    """The point or comma of a number in which it cannot stand for thousands."""
    found = _NUMBER.fullmatch(text)
    return None if found is None or MAYBE_THOUSANDS.fullmatch(text) else found[1] or found[2]


def field_name(name: str) -> str:
    """`Unmask Temp` is `unmask_temp`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def as_record(place: str, fields: Any) -> Record:
    if not isinstance(fields, Mapping):
        raise UserError(f'{place} must be an object such as {{"text": "..."}}, not {fields!r:.60}.')
    named = dict(zip(_field_names(tuple(fields)), fields.values(), strict=True))
    if len(named) < len(fields):
        raise UserError(f"{place} has field names that differ only in case or spaces. Rename one.")
    return Record(place, named, names=tuple(fields))


@lru_cache(maxsize=4)
def _field_names(names: tuple[str, ...]) -> list[str]:
    return list(map(field_name, names))
