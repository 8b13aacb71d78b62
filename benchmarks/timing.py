"""Clocks, and the rows that report them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple


class Row(NamedTuple):
    work: str
    measured: str
    result: str


@dataclass
class Clock:
    """Adds up the time spent in its `running` blocks."""

    seconds: float = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    def timing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            with self.running():
                return function(*arguments, **options)

        return timed


def speed_up(work: str, plain: Clock, ours: Clock) -> Row:
    measured = f"{ours.seconds:,.4g} s against {plain.seconds:,.4g} s"
    return Row(work, measured, f"{plain.seconds / ours.seconds:.3g} times the speed")
