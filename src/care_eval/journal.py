"""What a run or a job has to say to `care-eval status`: lines of JSON in a file that it keeps locked while it lives.

The lock ends with the process, so nothing passes for running after a kill or a reboot. No work depends on it.
"""

import fcntl
import json
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

# A reader shares the lock for a moment.
_TRIES, _SECONDS_BETWEEN_TRIES = 10, 0.02


class Journal:
    """It stays silent where it cannot be written, as on a full disk, or while another process has the file."""

    def __init__(self, path: Path, **facts: Any) -> None:
        self._path, self._facts = path, facts
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            file = self._path.open("ab", buffering=0)
            if _take(file):
                self._file = file
                file.truncate(0)
            else:
                file.close()
        self.note(started=time.time(), host=socket.gethostname(), file=str(self._path.resolve()), **self._facts)
        return self

    def note(self, **facts: Any) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.write(f"{json.dumps(facts)}\n".encode())

    def __exit__(self, *error: object) -> None:
        self.note(ended=time.time())
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            self._file = None


def _take(file: IO[bytes]) -> bool:
    for _ in range(_TRIES):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_SECONDS_BETWEEN_TRIES)
        except OSError:
            return False
        else:
            return True
    return False


class Entries(NamedTuple):
    is_alive: bool
    lines: list[dict[str, Any]]

    @property
    def facts(self) -> dict[str, Any]:
        """The latest of each."""
        return {name: value for line in self.lines for name, value in line.items()}

    @property
    def is_cut_short(self) -> bool:
        """Its process was killed, or else lives on a host whose locks do not show here."""
        return bool(self.lines) and not self.is_alive and "ended" not in self.facts


def read_journal(path: Path) -> Entries:
    """It has no lines if nothing has written it."""
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
        is_alive = False
        # The lock comes first, so that a process which ends meanwhile has its last line read.
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            is_alive = isinstance(error, BlockingIOError)
        lines = list(json_lines(file))
        # A fork of the process may keep its lock for longer.
        return Entries(is_alive and not any("ended" in line for line in lines), lines)
    return Entries(False, [])


def json_lines(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        # A line may be half written, and appends from several nodes can garble one on a network file system.
        with suppress(ValueError):
            if isinstance(parsed := json.loads(line), dict):
                yield parsed
