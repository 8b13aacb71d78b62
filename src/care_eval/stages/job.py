"""What every job shares: its arguments, its log, and its reports of progress and of mistakes."""

import argparse
import ctypes
import json
import logging
import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from care_eval.errors import UserError, describe_os_error
from care_eval.study.layout import Layout

#: Names a file to which jobs append their events, for the command that started them to show.
EVENTS_VARIABLE = "CARE_EVAL_EVENTS"
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_EVENTS = 15, 0.5
_BAR_WIDTH = 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

log = logging.getLogger("care_eval")


def run_job(work: Callable[..., None], **argument_types: Callable[[str], Any]) -> None:
    """Parse the command line and call `work(layout, **arguments)`. A user's mistake exits with status 2."""
    parser = argparse.ArgumentParser(description=work.__doc__)
    parser.add_argument("--outputs", default="")
    parser.add_argument("--log", type=Path, required=True)
    for name, parse in argument_types.items():
        parser.add_argument(f"--{name}", type=parse, required=True)
    arguments = vars(parser.parse_args())
    outputs, log_path = arguments.pop("outputs"), arguments.pop("log")
    log_path.parent.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(filename=log_path, format="%(asctime)s %(message)s", encoding="utf-8")
    log.setLevel(logging.INFO)
    keep_freed_memory()
    try:
        work(Layout(Path(outputs) if outputs else None), **arguments)
    except (UserError, OSError) as error:
        message = describe_os_error(error) if isinstance(error, OSError) else str(error)
        print(f"error: {message}", file=sys.stderr)
        log.error(message, exc_info=isinstance(error, OSError))
        report_mistake(message)
        sys.exit(2)
    except Exception:
        log.exception("The job failed.")
        raise


def keep_freed_memory() -> None:
    """glibc would hand each layer's activations back to the system, and fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_TRIM_THRESHOLD, 2**28), (_M_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


def report_mistake(message: str) -> None:
    """Tell the command that started the workflow, which shows this in place of Snakemake's output."""
    _send(error=message)


def optional_int(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


class Progress:
    """One job's progress, as events for `care-eval run` and as occasional lines for a terminal or a log."""

    def __init__(self, stage: str, job: str, total: float) -> None:
        self._stage, self._job, self._total = stage, job, total
        self._started = self._printed = self._sent = time.monotonic()

    def update(self, done: float) -> None:
        now, share = time.monotonic(), min(1.0, done / self._total) if self._total else 1.0
        if share == 1 or now - self._sent >= _SECONDS_BETWEEN_EVENTS:
            self._sent = now
            _send(stage=self._stage, job=self._job, share=share)
        if 0 < share < 1 and now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            left = timedelta(seconds=round((now - self._started) * (1 - share) / share))
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            line = f"{self._stage} [{bar}] {share:4.0%} {left} left  {self._job.rpartition('-')[0]}"
            print(line, file=sys.stderr, flush=True)


def _send(**event: Any) -> None:
    if EVENTS_VARIABLE in os.environ:
        # Progress is never worth a job: on a full disk the work itself will report the fault.
        with suppress(OSError), Path(os.environ[EVENTS_VARIABLE]).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")
