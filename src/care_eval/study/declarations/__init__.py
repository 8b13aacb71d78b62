"""Axes, strategies, metrics, tasks and products are each declared once, and all else is derived from that."""

from collections.abc import Callable, Hashable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

Declaration = TypeVar("Declaration")
#: A function, or "module:function" within the package for one whose module is too heavy for planning to import.
Reference = str | Callable[..., Any]

_PACKAGE = Path(__file__).resolve().parents[2]
# The order of lists and menus. Other protocols follow by name.
_FIRST = ("prefix", "answers", "parallelbench", "frontiers")


def resolve(reference: Reference) -> Callable[..., Any]:
    if callable(reference):
        return reference
    module, _, name = reference.partition(":")
    return getattr(import_module(f"care_eval.{module}"), name)


@cache
def declared(kind: type[Declaration]) -> tuple[Declaration, ...]:
    """All of that class, alone or in a tuple, in the modules that are named after it.

    For `Task` those are each `tasks.py` and `NAME_task.py` of a protocol, of `report/` and of `strategies/`.
    """
    by_module = declared_by_module(cast(Hashable, kind))
    return tuple({id(each): each for found in by_module.values() for each in found}.values())


@cache
def declared_by_module(kind: type[Declaration]) -> dict[str, list[Declaration]]:
    word = kind.__name__.lower()
    protocols = sorted((_PACKAGE / "protocols").iterdir(), key=lambda p: ((*_FIRST, p.name).index(p.name), p.name))
    found = {}
    for folder in (_PACKAGE / "report", _PACKAGE / "strategies", *protocols):
        for file in (*folder.glob(f"{word}s.py".replace("ys.", "ies.")), *sorted(folder.rglob(f"*_{word}.py"))):
            name = ".".join(file.relative_to(_PACKAGE).with_suffix("").parts)
            values = vars(import_module(f"care_eval.{name}")).values()
            found[name] = [e for v in values for e in (v if type(v) is tuple else [v]) if isinstance(e, kind)]
    return found
