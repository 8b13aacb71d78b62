"""What a workflow's processes tell the command that started them, and `care-eval status`. No work depends on it.

Each event is a line of JSON. The command follows one file, to which all processes append. `status` reads the journal
that each run and each job keeps locked while it lives, so nothing passes for running after a kill or a reboot.
"""

import fcntl
import json
import logging
import math
import os
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

#: Names the file that the command follows.
EVENTS_VARIABLE = "CARE_EVAL_EVENTS"
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_EVENTS = 15, 0.5
# A job of many hours reports a few hundred times, since the pauses grow to this share of its time so far.
_PAUSE_SHARE = 0.01
_BAR_WIDTH = 20
# A reader shares a journal's lock for a moment.
_TRIES, _SECONDS_BETWEEN_TRIES = 10, 0.02

#: Within a job, it writes the job's log.
log = logging.getLogger("care_eval")
_journals: dict["Journal", IO[bytes]] = {}


def tell(**event: Any) -> None:
    """Writes to the command's file and to this process's open journals."""
    for journal in list(_journals):
        journal.note(**event)
    if EVENTS_VARIABLE in os.environ:
        # Progress is never worth a job: on a full disk the work itself will report the fault.
        with suppress(OSError), Path(os.environ[EVENTS_VARIABLE]).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def announce(note: str) -> None:
    """Reaches the user from a command, from Snakemake or from a job."""
    print(f"Note: {note}.", file=sys.stderr, flush=True)
    tell(note=note)


class JobProgress:
    """Tells how far one job is, and prints that now and then for a terminal or a log."""

    def __init__(self, stage: str, job: str, total: float) -> None:
        self._stage, self._job, self._total = stage, job, total
        self._started = self._printed = self._sent = time.monotonic()

    def update(self, done: float) -> None:
        now, share = time.monotonic(), min(1.0, done / self._total) if self._total else 1.0
        seconds = now - self._started
        if share == 1 or now - self._sent >= max(_SECONDS_BETWEEN_EVENTS, _PAUSE_SHARE * seconds):
            self._sent = now
            speed = {}
            if done and math.isfinite(self._total):
                speed = {"done": done, "total": self._total, "seconds": seconds, "at": time.time()}
            tell(stage=self._stage, job=self._job, share=share, **speed)
        if 0 < share < 1 and now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            left = timedelta(seconds=round(seconds * (1 - share) / share))
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            line = f"{self._stage} [{bar}] {share:4.0%} {left} left  {self._job.rpartition('-')[0]}"
            print(line, file=sys.stderr, flush=True)


class Journal:
    """It stays silent where it cannot be written, as on a full disk, or while another process has the file."""

    def __init__(self, path: Path, **facts: Any) -> None:
        self._path, self._facts = path, facts

    def __enter__(self) -> Self:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            file = self._path.open("ab", buffering=0)
            if _take(file):
                _journals[self] = file
                file.truncate(0)
            else:
                file.close()
        self.note(started=time.time(), host=socket.gethostname(), file=str(self._path.resolve()), **self._facts)
        return self

    def note(self, **facts: Any) -> None:
        with suppress(KeyError, OSError):
            _journals[self].write(f"{json.dumps(facts)}\n".encode())

    def __exit__(self, *error: object) -> None:
        self.note(ended=time.time())
        with suppress(KeyError, OSError):
            _journals.pop(self).close()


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
