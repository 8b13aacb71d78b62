"""Clocks, and the rows that report them."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]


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


def python(folder: Path | str, *arguments: str) -> str:
    """The output of `python -m ARGUMENTS`, run in that folder."""
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def repeated(work: str, run: Callable[[int], object], rounds: int) -> Row:
    """Times `run(number)` for each number from 1. It first runs with 0, untimed, to fill the caches."""
    run(0)
    clocks = [Clock() for _ in range(rounds)]
    for number, clock in enumerate(clocks, start=1):
        with clock.running():
            run(number)
    times = [clock.seconds for clock in clocks]
    return Row(work, f"{min(times):.2f} to {max(times):.2f} s in {rounds} runs", f"{median(times):.2f} s")


def speed_up(work: str, plain: Clock, ours: Clock) -> Row:
    measured = f"{ours.seconds:,.4g} s against {plain.seconds:,.4g} s"
    return Row(work, measured, f"{plain.seconds / ours.seconds:.3g} times the speed")


def slow_down(work: str, built_in: Clock, own: Clock) -> Row:
    measured = f"{own.seconds:.2f} s against {built_in.seconds:.2f} s"
    return Row(work, measured, f"{own.seconds / built_in.seconds:.2f} times the built-in's time")
