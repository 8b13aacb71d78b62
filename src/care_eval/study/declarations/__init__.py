"""Axes, strategies, metrics, tasks and products are each declared once, and all else is derived from that."""

import itertools
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TypeVar

Declaration = TypeVar("Declaration")

_PACKAGE = Path(__file__).resolve().parents[2]
# The order of lists and menus. Other protocols follow by name.
_FIRST = ("prefix", "answers", "parallelbench", "frontiers")


@cache
def declared(kind: type[Declaration]) -> tuple[Declaration, ...]:
    """All of that class, alone or in a tuple, in the modules that are named after it."""
    modules = (import_module(name) for name in declaring_modules(kind.__name__.lower()))
    values = [value for module in modules for value in vars(module).values()]
    found = (each for value in values for each in (value if type(value) is tuple else [value]))
    return tuple({id(each): each for each in found if isinstance(each, kind)}.values())


def declaring_modules(*words: str) -> Iterator[str]:
    """For task, each `tasks.py` and `NAME_task.py` of a protocol, of `report/` and of `strategies/`."""
    protocols = sorted((_PACKAGE / "protocols").iterdir(), key=lambda p: ((*_FIRST, p.name).index(p.name), p.name))
    for word, folder in itertools.product(words, (_PACKAGE / "report", _PACKAGE / "strategies", *protocols)):
        for file in (
            *folder.glob("declarations.py"),
            *folder.glob(f"{word}s.py".replace("ys.", "ies.")),
            *sorted(folder.rglob(f"*_{word}.py")),
        ):
            yield ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts)
