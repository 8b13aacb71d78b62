"""What a workflow's processes tell the command that started them, which shows it in place of Snakemake's output."""

import json
import os
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

#: Names the file to which they append their events.
EVENTS_VARIABLE = "CARE_EVAL_EVENTS"
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_EVENTS = 15, 0.5
_BAR_WIDTH = 20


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
    """One job's progress, as events for `care-eval run` and as occasional lines for a terminal or a log."""

    def __init__(self, stage: str, job: str, total: float) -> None:
        self._stage, self._job, self._total = stage, job, total
        self._started = self._printed = self._sent = time.monotonic()

    def update(self, done: float) -> None:
        now, share = time.monotonic(), min(1.0, done / self._total) if self._total else 1.0
        if share == 1 or now - self._sent >= _SECONDS_BETWEEN_EVENTS:
            self._sent = now
            send_progress(self._stage, self._job, share)
        if 0 < share < 1 and now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            left = timedelta(seconds=round((now - self._started) * (1 - share) / share))
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            line = f"{self._stage} [{bar}] {share:4.0%} {left} left  {self._job.rpartition('-')[0]}"
            print(line, file=sys.stderr, flush=True)
