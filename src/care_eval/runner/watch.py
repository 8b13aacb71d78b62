"""Progress bars for a running workflow, fed by the events that its jobs append to a file."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from care_eval.records import print_note

_SECONDS_BETWEEN_SNAPSHOTS = 60


def watch(
    workflow: "Popen[bytes]",
    events: Path,
    totals: dict[str, int] | None = None,
    noted: Callable[[str], None] = print_note,
) -> list[str]:
    """Wait for the workflow, showing each stage's `totals` of jobs; by default those that the workflow sends.

    Returns the mistakes that were reported.
    """
    errors: list[str] = []
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    console = Console(stderr=True)
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    remaining = (TimeRemainingColumn(), TextColumn("left"))
    progress = Progress(*columns, *remaining, console=console, transient=True, speed_estimate_period=600)

    bars: dict[str, TaskID] = {}
    jobs: Counter[str] = Counter()

    def add_jobs(counts: dict[str, int]) -> None:
        """A tuned study adds those of its winners when it knows them."""
        jobs.update(counts)
        for stage, total in (+jobs).items():
            bars[stage] = bars[stage] if stage in bars else progress.add_task(stage)
            progress.update(bars[stage], total=total)

    add_jobs(totals or {})
    unread, shown = b"", time.monotonic()

    with progress if console.is_terminal else nullcontext(), events.open("rb") as file:
        while workflow.returncode is None:
            with suppress(TimeoutExpired):
                workflow.wait(0.2)
            *lines, unread = (unread + file.read()).split(b"\n")
            for event in _parsed(lines):
                if "error" in event:
                    errors.append(event["error"])
                elif "note" in event:
                    noted(event["note"])
                elif "totals" in event:
                    add_jobs({} if totals else event["totals"])
                elif event["stage"] in bars:
                    shares[event["stage"]][event["job"]] = event["share"]
                    progress.update(bars[event["stage"]], completed=sum(shares[event["stage"]].values()))
            # A log file cannot be redrawn, so it gets a still picture now and then.
            if bars and not console.is_terminal and time.monotonic() - shown >= _SECONDS_BETWEEN_SNAPSHOTS:
                console.print(progress.get_renderable())
                shown = time.monotonic()
    return errors


def _parsed(lines: list[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        # Appends from several nodes can garble a line on a network file system.
        with suppress(ValueError):
            yield json.loads(line)
