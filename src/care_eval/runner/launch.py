"""Running the Snakefile on a study that a command wrote, with progress bars in the place of its output."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

import psutil
import yaml
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from care_eval.errors import UserError
from care_eval.events import EVENTS_VARIABLE, json_lines
from care_eval.planning.jobs import Jobs
from care_eval.planning.options import WorkflowOptions
from care_eval.records import print_note
from care_eval.runner.last_run import command_journal
from care_eval.runner.last_study import STUDY, WORKFLOW_FOLDER, begin_study, end_study
from care_eval.runner.slurm import wait_for_earlier_jobs
from care_eval.runner.warm import NETWORKS, TOPICS, topics_of, warm_process
from care_eval.stages.job import is_log, start_log
from care_eval.store.locks import locked
from care_eval.store.manifests import job_notes
from care_eval.store.ownership import Ledger, keep_unless
from care_eval.store.samples import is_generated
from care_eval.study.config import Config
from care_eval.study.layout import Layout, pipeline_folder

_PROBE_BYTES = 2**20
_SECONDS_BETWEEN_SNAPSHOTS = 60
# After Ctrl-C the workflow has had the signal already, and a second would cut short its cancelling of Slurm jobs.
_SECONDS_TO_STOP = 30
# This is `-m snakemake` without the second that Python would spend on garbage among the imports and at exit.
_SNAKEMAKE = (
    "import atexit, gc, runpy; gc.set_threshold(200_000, 20, 50); atexit.register(gc.freeze); "
    "runpy.run_module('snakemake', run_name='__main__', alter_sys=True)"
)


class PartialStudy(UserError):
    """Something failed, and the tables in `layout` hold the rest."""

    def __init__(self, message: str, layout: Layout) -> None:
        super().__init__(message)
        self.layout = layout


class WorkflowCrashed(RuntimeError):
    """Snakemake failed without a cause of ours. The message is the end of its output."""


def run_workflow(config: Config, options: WorkflowOptions) -> Layout:
    """Snakemake runs in a folder of its own, because it would merge any config.yaml that it found."""
    jobs = Jobs(config.model_copy(update={"outputs": str(options.outputs)}))
    layout, plan = jobs.layout, jobs.plan(STUDY)
    folder = options.outputs / WORKFLOW_FOLDER
    command = _command(options)
    # Consent to run code is given anew each time, and never read from a folder.
    written = config.model_dump(mode="json", exclude_defaults=True, exclude={"allow_code_execution"})
    study = yaml.safe_dump(written, allow_unicode=True)
    folder.mkdir(parents=True, exist_ok=True)
    layout.logs.mkdir(exist_ok=True)
    log = layout.logs / "snakemake.log"

    with locked(folder / "lock", str(options.outputs)), command_journal(layout):
        # What a killed run left running reads the config and writes the log that are about to be replaced.
        with locked(layout.study_lock(STUDY), str(options.outputs)):
            if options.profile:
                wait_for_earlier_jobs(folder)
        begin_study(options.outputs, study, options.allow_code_execution)
        started = _summary_time(layout)
        unstored = [job for job in plan.shards if not all(is_generated(layout.store, cell) for cell in job.work)]
        expected = topics_of(TOPICS.keys() - {NETWORKS}, unstored) if unstored and not options.profile else []
        try:
            succeeded, errors = _follow(
                command, folder, log, expected, lambda note: print_note(from_here(note, layout))
            )
        finally:
            jobs.replan(STUDY)
            end_study(options.outputs, jobs)

    summarized = _summary_time(layout) not in (None, started)
    for note in job_notes(jobs.manifests()) if succeeded or summarized else ():
        print_note(note)
    if succeeded:
        return layout
    _require_room(folder)
    if errors:
        message = from_here(errors[-1], layout)
        raise PartialStudy(message, layout) if summarized else UserError(message)
    raise _crash(log)


def run_target(target: str, cores: str) -> None:
    """Builds a target of the clone in the working directory."""
    log = Layout(None).logs / f"snakemake-{target}.log"
    log.parent.mkdir(exist_ok=True)
    succeeded, errors = _follow([sys.executable, "-c", _SNAKEMAKE, target, "--nocolor", "--cores", cores], Path(), log)
    if not succeeded:
        raise UserError(errors[-1]) if errors else _crash(log)


def _follow(
    command: list[str], folder: Path, log: Path, expected: Sequence[str] = (), noted: Callable[[str], None] = print_note
) -> tuple[bool, list[str]]:
    """Whether Snakemake succeeded, and the mistakes that it and its jobs reported."""
    events = log.resolve().with_suffix(".events.jsonl")
    for file in (log, events):
        keep_unless(is_log, file)
        file.write_text("")
    start_log(log)
    with (
        log.open("a", encoding="utf-8") as output,
        # Started here, it imports while Snakemake plans.
        warm_process(pipeline_folder() / "scripts", expected, folder) as warm,
        _stoppable(command, folder, os.environ | warm | {EVENTS_VARIABLE: str(events)}, output) as snakemake,
    ):
        errors = _watch(snakemake, events, noted)
    return snakemake.returncode == 0, errors


def _crash(log: Path) -> WorkflowCrashed:
    tail = log.read_text(encoding="utf-8", errors="replace").splitlines()[-40:]
    return WorkflowCrashed(
        "\n".join([*tail, f"The workflow failed; all of its output is in {log}. What is stored is kept."])
    )


def _summary_time(layout: Layout) -> int | None:
    summary = layout.summary(STUDY)
    if not summary.exists() or Ledger.of_study(layout, STUDY).is_outdated(summary):
        return None
    return summary.stat().st_mtime_ns


def from_here(message: str, layout: Layout) -> str:
    """The workflow's paths start from a folder of its own."""
    inside = r"(?<![\w./])\.\./(?=store/|tables/|figures/|provenance/|logs/|summary\.txt|archive\.zip|report\.html)"
    return re.sub(inside, lambda _: f"{layout.outputs}/", message)


def _require_room(folder: Path) -> None:
    """A job that met a full disk could not write down that it did."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder.parent)) from None


def _command(options: WorkflowOptions) -> list[str]:
    pipeline = pipeline_folder()
    command = [sys.executable, "-c", _SNAKEMAKE, "--snakefile", str(pipeline / "Snakefile"), "--nocolor"]
    command += ["archive"] if options.archive else []
    command += ["--workflow-profile", str(pipeline / "profiles" / "default")]
    for name in options.profile or ():
        # A name that is no folder here or in the package is left for Snakemake to find among the user's profiles.
        folders = [str(folder.resolve()) for folder in (Path(name), pipeline / name) if folder.is_dir()]
        command += ["--profile", next(iter(folders), name)]
    # The default profile asks for all cores.
    return command + (["--cores", str(options.cores)] if options.cores else [])


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _stoppable(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], output: IO[str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """The workflow stops with the command that started it, whether by Ctrl-C or by `kill`."""

    def terminate(*_: object) -> None:
        raise _Terminated

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A shell starts background commands with SIGINT ignored, and the workflow would inherit that.
            for number, handler in ((signal.SIGTERM, terminate), (signal.SIGINT, signal.default_int_handler)):
                stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        workflow = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        try:
            yield workflow
        except BaseException as error:
            with suppress(subprocess.TimeoutExpired):
                workflow.wait(_SECONDS_TO_STOP if type(error) is KeyboardInterrupt else 0)
            while workflow.poll() is None:
                _interrupt(workflow)
            raise


def _interrupt(workflow: "subprocess.Popen[bytes]") -> None:
    """As from a terminal, the workflow has the signal first, so that it takes no job's end for a failure."""
    with suppress(psutil.NoSuchProcess):
        family = [first := psutil.Process(workflow.pid), *first.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        workflow.wait(_SECONDS_TO_STOP)


def _watch(workflow: "subprocess.Popen[bytes]", events: Path, noted: Callable[[str], None]) -> list[str]:
    """Shows a progress bar for each stage until the workflow ends. Returns the mistakes that were reported."""
    console = Console(stderr=True)
    columns = (SpinnerColumn(), "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    progress = Progress(
        *columns, TimeRemainingColumn(), "left", console=console, transient=True, speed_estimate_period=600
    )
    errors, bars, jobs = [], {}, Counter[str]()
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    unread, shown = b"", time.monotonic()
    with progress if console.is_terminal else nullcontext(), events.open("rb") as file:
        while workflow.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                workflow.wait(0.2)
            *lines, unread = (unread + file.read()).split(b"\n")
            for event in json_lines(lines):
                if "error" in event:
                    errors.append(event["error"])
                elif "note" in event:
                    noted(event["note"])
                elif "totals" in event:
                    # A tuned study adds the jobs of its winners when it knows them.
                    jobs += event["totals"]
                    for stage, total in jobs.items():
                        if stage not in bars:
                            bars[stage] = progress.add_task(stage)
                        progress.update(bars[stage], total=total)
                elif event.get("stage") in bars:
                    shares[event["stage"]][event["job"]] = event["share"]
                    progress.update(bars[event["stage"]], completed=sum(shares[event["stage"]].values()))
            # A log file cannot be redrawn, so it gets a still picture now and then.
            if bars and not console.is_terminal and time.monotonic() - shown >= _SECONDS_BETWEEN_SNAPSHOTS:
                console.print(progress.get_renderable())
                shown = time.monotonic()
    return errors
