"""The axes of a grid that decide how any strategy decodes. Each is also a field of `DecodeSettings`."""

import math
from collections.abc import Container, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Axis:
    #: It names the config key, the flag and the column.
    name: str
    #: float or int, which cannot be negative, or str.
    kind: type
    #: What a cell has that does not name it, as all that were stored before the axis. None leaves it to the task.
    default: float | str | None
    label: str
    _: KW_ONLY
    #: The words that a str can be.
    choices: tuple[str, ...] = ()
    at_most: float | None = None
    #: Whether an autoregressive model's cells vary by it too.
    autoregressive: bool = False
    #: Set only for those that every stored cell names, at its default too: the word for it in a file's name.
    always_as: str = ""


#: Add at the end: a stored job lists a cell's levels in this order.
AXES = (
    Axis("unmask_temp", float, 0.0, "noise on the unmasking order", always_as="unmask"),
    Axis("token_temp", float, None, "temperature of the token draw", autoregressive=True, always_as="token"),
)
#: The defaults of the axes that are in a key, a file or a table only where they have another level. Such an axis is a
#: factor of the ANOVA of a grid that varies it, and every other table keeps its levels apart.
OPTIONAL = {axis.name: axis.default for axis in AXES if not axis.always_as}
#: What tells stored cells apart, with its type.
CELL_COLUMNS = {"model": str, "task": str, "strategy": str, "steps": int, **{a.name: a.kind for a in AXES}, "seed": int}


def without_defaults(levels: Mapping[str, Any]) -> dict[str, Any]:
    return {name: level for name, level in levels.items() if name not in OPTIONAL or level != OPTIONAL[name]}


def optional_levels(levels: Mapping[str, Any]) -> dict[str, Any]:
    """The levels of a cell, or of a table's row, that are off their defaults. An ANOVA's factors have none."""
    given = (name for name in optional_in(levels) if not _is_missing(levels[name]))
    return without_defaults({name: levels[name] for name in given})


def _is_missing(level: object) -> bool:
    return level is None or (isinstance(level, float) and math.isnan(level))


def optional_in(table: Container[str]) -> list[str]:
    """A table has the column of an optional axis only if one of its cells is off the default."""
    return [name for name in OPTIONAL if name in table]


def level_text(level: float | str) -> str:
    return level if isinstance(level, str) else f"{level:g}"


def in_words(levels: Mapping[str, Any]) -> list[str]:
    return [f"{name} {level_text(level)}" for name, level in levels.items()]
