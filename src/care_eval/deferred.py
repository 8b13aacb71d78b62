"""Imports that wait for their first call, so that planning can name a function whose module needs torch or pandas."""

import builtins
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import Any

Function = Callable[..., Any]

_ONE_BLOCK_AT_A_TIME = threading.RLock()


@dataclass(frozen=True)
class Deferred:
    """Stands for `from module import name`."""

    module: str
    name: str

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*arguments, **keywords)

    def __getattr__(self, name: str) -> "Deferred":
        """Where the imported name is itself a module, a function of it."""
        if name.startswith("_"):
            raise AttributeError(name)
        return Deferred(f"{self.module}.{self.name}", name)


@contextmanager
def deferred_imports() -> Iterator[None]:
    """Within it, `from care_eval.x import f` binds a `Deferred`. mypy and import-linter see a plain import."""
    thread = threading.get_ident()

    def defer(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if threading.get_ident() != thread or not name.startswith("care_eval."):
            return at_once(name, globals, locals, fromlist, level)
        return SimpleNamespace(**{each: Deferred(name, each) for each in fromlist})

    with _ONE_BLOCK_AT_A_TIME:
        at_once, builtins.__import__ = builtins.__import__, defer
        try:
            yield
        finally:
            builtins.__import__ = at_once
