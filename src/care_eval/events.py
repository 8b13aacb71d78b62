"""What a workflow's processes tell the command that started them, which shows it in place of Snakemake's output."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

#: Names the file to which they append their events.
EVENTS_VARIABLE = "CARE_EVAL_EVENTS"


def send(**event: Any) -> None:
    if EVENTS_VARIABLE in os.environ:
        # Progress is never worth a job: on a full disk the work itself will report the fault.
        with suppress(OSError), Path(os.environ[EVENTS_VARIABLE]).open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")


def announce(note: str) -> None:
    """Reaches the user from a command, from Snakemake or from a job."""
    print(f"Note: {note}.", file=sys.stderr, flush=True)
    send(note=note)
