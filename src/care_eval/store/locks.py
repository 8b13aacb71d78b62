"""Locks that die with their process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def locked(path: Path, what: str, before_waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold `path`, waiting for another process that works on `what`."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another run, which is working on {what}.", file=sys.stderr, flush=True)
        if before_waiting is not None:
            before_waiting()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
