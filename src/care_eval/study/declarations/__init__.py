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
    """All of that class, alone or in a tuple, in the modules that may declare one."""
    found: dict[int, Declaration] = {}
    for name in declaring_modules(kind.__name__.lower()):
        for value in vars(import_module(name)).values():
            members = value if type(value) is tuple else [value]
            found |= {id(each): each for each in members if isinstance(each, kind)}
    return tuple(found.values())


def declaring_modules(*words: str) -> Iterator[str]:
    """For task, each `declarations.py` and `NAME_task.py` of `report/`, `strategies/` or a protocol.

    A `declarations.py` is imported for every kind, so it cannot look any declaration up. Products do look up tasks and
    metrics, and so have a `products.py`.
    """
    protocols = [*_FIRST, *sorted({path.name for path in (_PACKAGE / "protocols").iterdir()} - {*_FIRST})]
    folders = [_PACKAGE / "report", _PACKAGE / "strategies", *(_PACKAGE / "protocols" / name for name in protocols)]
    for word, folder in itertools.product(words, folders):
        own_files = ("declarations.py", "products.py") if word == "product" else ("declarations.py",)
        for pattern in (*own_files, f"**/*_{word}.py"):
            for file in sorted(folder.glob(pattern)):
                yield ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts)
