"""Locks that die with their process."""

import errno
import fcntl
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from care_eval.errors import UserError

# The last is the kernel's own ENOTSUPP, which some network file systems let out.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


def native_lock(path: Path) -> BaseFileLock:
    """Without flock, filelock would fall back to a marker file, which outlives a kill and hangs the rerun."""
    return FileLock(path, fallback_to_soft=False)


def take(lock: BaseFileLock, seconds: float) -> bool:
    """Whether the lock came free in that time; -1 waits without end."""
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        return False
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        raise UserError(
            f"The file system of {Path(lock.lock_file).parent.resolve()} has no flock ({error.strerror}), so runs "
            "cannot be kept apart there. Work in a folder on another one, or have it mounted with flock."
        ) from None
    return True


@contextmanager
def locked(path: Path, what: str, before_waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold `path`, waiting for another process that works on `what`."""
    lock = native_lock(path)
    if not take(lock, 1):
        print(f"Waiting for another run, which is working on {what}.", file=sys.stderr, flush=True)
        if before_waiting is not None:
            before_waiting()
        take(lock, -1)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def shared(path: Path, before_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold `path` together with others who share it, and apart from whoever has it `locked`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # filelock has no shared flock.
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            before_waiting()
            fcntl.flock(file, fcntl.LOCK_SH)
        yield
