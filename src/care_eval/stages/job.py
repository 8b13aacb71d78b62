"""What every job shares: its arguments, its log, its benchmark, and the report of its failure."""

import argparse
import ctypes
import json
import logging
import os
import platform
import re
import resource
import sys
import tempfile
import time
from bdb import BdbQuit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from care_eval.errors import UserError, describe_error
from care_eval.events import Journal, log, tell
from care_eval.plugins.watch import noting_reads
from care_eval.stages.failures import CellsFailed, GpuLost
from care_eval.study.layout import Layout

# This is how a log, the cause of a failure, a benchmark, a journal, events and Snakemake's output begin.
_LOG_START = re.compile(
    rb'\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} |\{"(error|note|rules|totals|stage|started)": |s\th:m:s\t'
    rb"|Using .*profiles/default "
)
NO_CAUSE = (
    "The job ended without a message: it was killed, ran out of memory or time, or was refused by Slurm. If it could "
    "not even import its code, the error is in Snakemake's own output."
)
_BENCHMARK, _BLOCKS_PER_MB = ".benchmark.tsv", 2048
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def run_job(work: Callable[..., None], **readers: Callable[[str], Any]) -> None:
    """Calls `work(layout, **arguments)`, with each argument as its reader gives it. A user's mistake has status 2.

    The flags come on standard input, each word ended by a null: there they have no limit.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("--outputs", default="")
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--benchmark", action="store_true")
    parser.add_argument("--failed", type=json.loads, default=argparse.SUPPRESS)
    for name, read in readers.items():
        parser.add_argument(f"--{name}", type=read, required=True)
    words = os.fsdecode(sys.stdin.buffer.read()).split("\0")[:-1]
    arguments = vars(parser.parse_args([*sys.argv[1:], *words]))
    outputs, log_path, benchmarks = (arguments.pop(name) for name in ("outputs", "log", "benchmark"))
    try:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        cause_file(log_path).unlink(missing_ok=True)
        start_log(log_path)
        logging.basicConfig(filename=log_path, format="%(asctime)s %(message)s", encoding="utf-8")
        log.setLevel(logging.INFO)
        keep_freed_memory()
        benchmark = _benchmarked(log_path.with_suffix(_BENCHMARK)) if benchmarks else nullcontext()
        layout = Layout(Path(outputs) if outputs else None)
        with Journal(journal_file(log_path)), benchmark, _unattended(log_path), noting_reads(layout.store):
            work(layout, **arguments)
        if "record" in arguments:
            tell(stage="report", job=str(log_path), share=1)
    except GpuLost as error:
        _start_afresh([*words, "--failed", json.dumps(error.causes)])
    except Exception as error:
        _end_with(error, log_path)


@contextmanager
def _unattended(log_path: Path) -> Iterator[None]:
    """What a plug-in prints goes to the log, and its `breakpoint()` fails, since nobody could answer it."""

    def refuse(*arguments: object, **options: object) -> None:
        raise BdbQuit

    hook, sys.breakpointhook = sys.breakpointhook, refuse
    try:
        with (
            log_path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace") as file,
            redirect_stdout(file),
        ):
            yield
    finally:
        sys.breakpointhook = hook


def cause_file(log_path: Path) -> Path:
    """Where a job that fails leaves its cause, for the workflow and `care-eval status` to name."""
    return log_path.with_suffix(".error")


def save_cause(log_path: Path, cause: str) -> None:
    with suppress(OSError):
        cause_file(log_path).write_text(json.dumps({"error": cause}))


def saved_cause(log_path: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(cause_file(log_path).read_bytes())["error"])
    return None


def journal_file(log_path: Path) -> Path:
    return log_path.with_suffix(".jsonl")


def files_of_log(log_path: Path) -> list[Path]:
    return [log_path, cause_file(log_path), journal_file(log_path), log_path.with_suffix(_BENCHMARK)]


def start_log(path: Path) -> None:
    """The first line shows that it is ours, whatever a plug-in prints."""
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S},000 Started.\n")


def is_log(path: Path) -> bool:
    with path.open("rb") as file:
        return _LOG_START.match(file.read(2**12)) is not None


def _end_with(error: Exception, log_path: Path) -> None:
    message = describe_error(error)
    print(f"error: {message}", file=sys.stderr)
    log.error(message, exc_info=not isinstance(error, UserError))
    # The other cells must go on to be scored. The workflow reads the manifest, and fails at its end.
    if isinstance(error, CellsFailed) and error.others_finished:
        return
    tell(error=message)
    save_cause(log_path, message)
    if not isinstance(error, UserError | OSError):
        raise error
    sys.exit(2)


def _start_afresh(words: list[str]) -> None:
    log.info("The GPU takes no more work from this process. Going on in a new one.")
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode("".join(f"{word}\0" for word in words)))
        file.seek(0)
        os.dup2(file.fileno(), 0)
    os.execv(sys.executable, sys.orig_argv)


def keep_freed_memory() -> None:
    """glibc would hand each layer's activations back to the system, and fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_TRIM_THRESHOLD, 2**28), (_M_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def _benchmarked(path: Path) -> Iterator[None]:
    """Writes the columns of a Snakemake benchmark. Only sampling could give the peaks that are NA.

    Memory and disk are in MB, and the load is in percent of a core.
    """
    started, before = time.monotonic(), sum(os.times()[:4])
    yield
    seconds, processor = time.monotonic() - started, sum(os.times()[:4]) - before
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    columns = {
        "s": f"{seconds:.4f}",
        "h:m:s": str(timedelta(seconds=int(seconds))),
        "max_rss": f"{max(own.ru_maxrss, children.ru_maxrss) / (2**20 if sys.platform == 'darwin' else 2**10):.2f}",
        **dict.fromkeys(("max_vms", "max_uss", "max_pss"), "NA"),
        "io_in": f"{(own.ru_inblock + children.ru_inblock) / _BLOCKS_PER_MB:.2f}",
        "io_out": f"{(own.ru_oublock + children.ru_oublock) / _BLOCKS_PER_MB:.2f}",
        "mean_load": f"{100 * processor / seconds:.2f}",
        "cpu_time": f"{processor:.2f}",
    }
    path.write_text("".join("\t".join(line) + "\n" for line in (columns, columns.values())))
