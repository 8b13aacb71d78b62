"""What a workflow's processes tell the command that started them, and what a job tells `care-eval status`."""

import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from care_eval.journal import Journal

#: Names the file to which they append their events.
EVENTS_VARIABLE = "CARE_EVAL_EVENTS"
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_EVENTS = 15, 0.5
# A job of many hours reports a few hundred times, since the pauses grow to this share of its time so far.
_PAUSE_SHARE = 0.01
_BAR_WIDTH = 20

_journals: list[Journal] = []


@contextmanager
def job_journal(path: Path) -> Iterator[None]:
    with Journal(path) as journal:
        _journals.append(journal)
        try:
            yield
        finally:
            _journals.remove(journal)


def note_in_journal(**facts: Any) -> None:
    """Outside a job it does nothing."""
    for journal in _journals:
        journal.note(**facts)


def announce(note: str) -> None:
    """Reaches the user from a command, from Snakemake or from a job."""
    print(f"Note: {note}.", file=sys.stderr, flush=True)
    _send(note=note)


def send_error(message: str) -> None:
    _send(error=message)


def send_totals(generate: int, score: int, report: int) -> None:
    """Adds so many jobs to each stage's progress bar."""
    _send(totals={"generate": generate, "score": score, "report": report})


def send_progress(stage: str, job: str, share: float) -> None:
    _send(stage=stage, job=job, share=share)


def _send(**event: Any) -> None:
    if EVENTS_VARIABLE in os.environ:
        # Progress is never worth a job: on a full disk the work itself will report the fault.
        with suppress(OSError), Path(os.environ[EVENTS_VARIABLE]).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


class JobProgress:
    """One job's progress, for `care-eval run` and `status`, and as occasional lines for a terminal or a log."""

    def __init__(self, stage: str, job: str, total: float) -> None:
        self._stage, self._job, self._total = stage, job, total
        self._started = self._printed = self._sent = time.monotonic()

    def update(self, done: float) -> None:
        now, share = time.monotonic(), min(1.0, done / self._total) if self._total else 1.0
        seconds = now - self._started
        if share == 1 or now - self._sent >= max(_SECONDS_BETWEEN_EVENTS, _PAUSE_SHARE * seconds):
            self._sent = now
            send_progress(self._stage, self._job, share)
            if done and math.isfinite(self._total):
                note_in_journal(done=done, total=self._total, seconds=seconds, at=time.time())
        if 0 < share < 1 and now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            left = timedelta(seconds=round(seconds * (1 - share) / share))
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            line = f"{self._stage} [{bar}] {share:4.0%} {left} left  {self._job.rpartition('-')[0]}"
            print(line, file=sys.stderr, flush=True)
