"""`care-eval status`: where each study stands, in words."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import chdir
from datetime import datetime
from pathlib import Path
from textwrap import indent

from tabulate import tabulate

from care_eval.cli.parsing import printable
from care_eval.errors import UserError
from care_eval.planning.options import DEFAULT_OUTPUTS
from care_eval.runner.changed_plugins import changed_plugins
from care_eval.runner.forecast import forecast, own_seconds_left
from care_eval.runner.last_run import configured_outputs, last_run
from care_eval.runner.last_study import STUDY, WORKFLOW_FOLDER
from care_eval.runner.launch import from_here
from care_eval.runner.status import JobStatus, State, StudyStatus
from care_eval.stages.failures import describe_failures
from care_eval.study.layout import Layout

_STATES: tuple[State, ...] = ("running", "queued", "waiting", "failed")
_MOST_JOBS = 10


def status_command(study: str | None = None, outputs: Path | None = None) -> None:
    studies, texts = _studies(outputs, study), []
    for layout, name in studies:
        try:
            lines = _lines(layout, name)
        except UserError as error:
            if len(studies) == 1:
                raise
            lines = [f"{layout.results(name)}: unknown. {error}"]
        texts.append("\n".join(map(printable, "\n".join(lines).split("\n"))))
    print("\n\n\n".join(texts))


def _lines(layout: Layout, study: str) -> list[str]:
    run, here = last_run(layout, study), Path.cwd()
    command = run.command
    with chdir(run.folder if run.folder.is_dir() else here):
        return list(_Printout(StudyStatus(run), here).lines(command))


def _studies(outputs: Path | None, study: str | None) -> list[tuple[Layout, str]]:
    if outputs is not None and study is not None:
        raise UserError("Give a STUDY or --outputs, and not both.")
    if outputs is not None:
        return [(Layout.around(outputs), outputs.resolve().name)]
    if configured := configured_outputs():
        return [(Layout(configured), study or STUDY)]
    if study:
        return [(Layout(), study)]
    found = [(Layout(), logs.name) for logs in sorted(Layout().study_logs("").glob("*/"))]
    found += [(Layout(folder), STUDY) for folder in (Path(), DEFAULT_OUTPUTS) if (folder / WORKFLOW_FOLDER).is_dir()]
    if not found:
        raise UserError("No run has begun in this folder. Give --outputs the folder of a run, or a clone's STUDY.")
    return found


class _Printout:
    def __init__(self, study: StudyStatus, here: Path) -> None:
        self._study, self._run, self._here = study, study.run, here
        self._active = [job for job in study.of_jobs if job.state in ("running", "queued")]
        self._failed = [job for job in study.of_jobs if job.failures or job.cause]
        self._error = None if self._run.is_alive else self._run.facts.get("error")
        # The run's error may be another study's.
        self._is_finished = all(study.products.values()) and not (self._run.is_alive or self._active or self._failed)

    def lines(self, command: str) -> Iterator[str]:
        study, run = self._study, self._run
        yield f"{self._path(study.layout.results(run.study))}: {self._state()}"
        if run.is_superseded:
            yield "That is the study as its last run planned it, and not as config.yaml has it now."
        if run.is_alive or self._active:
            yield self._end()
        if study.slurm_fault:
            yield f"Slurm's jobs may be missing below, since {study.slurm_fault}"
        yield f"\n{self._table()}"
        if study.unmet:
            yield f"Cells that are left out, since their budgets cannot be met: {len(study.unmet):,}."
        for state in ("running", "queued"):
            if jobs := [job for job in self._active if job.state == state]:
                yield f"\n{state.capitalize()}:"
                yield from map(self._job_line, jobs[:_MOST_JOBS])
                yield from [f"  and {len(jobs) - _MOST_JOBS:,} more"] if len(jobs) > _MOST_JOBS else []
        yield from self._failures()
        yield from self._changes()
        if not (run.is_alive or self._is_finished):
            yield f"\n{self._way_on(command)}"

    def _state(self) -> str:
        study, run = self._study, self._run
        began = f"began on {run.facts.get('host')} at {_clock(run.started)}"
        if run.is_alive:
            return f"running. It {began}." if run.started else "starting."
        if run.is_out_of_sight and not self._is_finished:
            return f"unknown. Its last run {began} and was killed, unless this host cannot see its locks. Ask there."
        if self._active:
            return "its workflow is gone, but the jobs below go on. No others will follow."
        if self._is_finished:
            is_stored = len(study.scored) == len(study.held)
            return "finished." if is_stored else "finished, but the store lacks cells that its tables rest on."
        how = "ended with failures" if self._error or self._failed else "not running, and not finished"
        if run.started:
            return f"{how}. Its last run {began}."
        if study.layout.summary(run.study).exists() and not self._failed:
            return "not running. It has tables, but its config, a plug-in or care-eval has changed since."
        return f"{how}."

    def _end(self) -> str:
        if (found := forecast(self._study)) is None:
            return "No generation or scoring is left. The time of its other jobs is not estimated."
        end = f"in {_duration(found.seconds)}, at {_clock(time.time() + found.seconds)}"
        end += f", with {found.at_a_time} {'job' if found.at_a_time == 1 else 'jobs'} at a time"
        states = {job.state for job in self._study.of_jobs if job.job or job.slurm}
        if "queued" in states or ("waiting" in states and self._run.is_alive and self._run.facts.get("on_cluster")):
            text = f"Its end is unknown, as is the wait in Slurm's queue. Without that, it ends {end}."
        else:
            text = f"It ends {end}."
        winners = "the winners of its tuning, " if self._study.plan.choosing else ""
        return (
            f"{text}\nThat is {found.measured:.0%} by measured speed, and {1 - found.measured:.0%} by the plan's "
            f"estimate. Not counted: {winners}downloads, timing, tables and figures."
        )

    def _table(self) -> str:
        study, unmet = self._study, self._study.unmet
        stored, lacking = map(sum, zip(*study.held.values(), strict=True))
        of_cells = f"of {len(study.held) - len(unmet):,} {'trials' if study.plan.choosing else 'cells'}"
        done = {
            "generate": f"{len(study.generated - unmet):,} {of_cells}, {stored:,} of {stored + lacking:,} samples",
            "score": f"{len(study.scored - unmet):,} {of_cells}",
            "report": f"{sum(study.products.values())} of {len(study.products)} tables, figures and summary",
        }
        counts, states = Counter((job.stage, job.state) for job in study.of_jobs), () if self._is_finished else _STATES
        rows = [[stage, text, *(counts[stage, state] or "" for state in states)] for stage, text in done.items()]
        headers = ["stage", "done", *(f"jobs {state}" if state == "running" else state for state in states)]
        return tabulate(rows, headers, "plain", colalign=["left", "left", *["right"] * len(states)])

    def _job_line(self, job: JobStatus) -> str:
        details, facts = [], job.journal.facts
        if (seconds := own_seconds_left(job)) is not None:
            details.append(f"{facts['done'] / facts['total']:.0%}, {_duration(seconds)} left")
        elif job.state == "running" and "started" in facts and "ended" not in facts:
            details.append(f"since {_clock(facts['started'])}")
        if slurm := job.slurm:
            details.append(f"Slurm job {slurm.id}")
            if job.state == "queued":
                start = "start unknown" if slurm.start == "N/A" else f"Slurm expects it to start at {slurm.start}"
                details += [f"{slurm.state.lower()} ({slurm.reason})", start]
        return f"  {job.stage} {job.name}: {', '.join(details)}"

    def _failures(self) -> Iterator[str]:
        # A later job's manifest repeats the failures that it had to do without.
        cells, logs, seen = [], defaultdict(list), set[str]()
        for job in self._failed:
            own = [failure for failure in job.failures if failure["key"] not in seen]
            seen.update(failure["key"] for failure in own)
            cells += own
            for cause in dict.fromkeys(filter(None, (job.cause, *(failure["cause"] for failure in own)))):
                logs[cause].append(job.log)
        if logs:
            yield "\nFailed:"
        for cause, files in list(logs.items())[:_MOST_JOBS]:
            text = describe_failures([failure for failure in cells if failure["cause"] == cause]) or cause
            more = f", and {len(files) - 1:,} more" if len(files) > 1 else ""
            yield indent(f"{self._paths_in(text)}\n  Log: {self._path(files[0])}{more}", "  ")
        if len(logs) > _MOST_JOBS:
            yield f"  and {len(logs) - _MOST_JOBS:,} more causes"
        if self._error and not logs:
            yield f"\nIts last run ended with this error:\n{indent(self._paths_in(self._error), '  ')}"

    def _changes(self) -> Iterator[str]:
        for (name, file), fault in changed_plugins(self._study.plan, self._study.layout).items():
            plugin = f"\nThe plug-in {name} in {self._path(Path(file))}"
            if fault:
                yield f"{plugin} cannot be checked against its results: {fault}"
            elif self._run.is_alive:
                yield f"{plugin} has changed since this run began. Restore it, or jobs that load it from now on fail."
            else:
                yield f"{plugin} has changed since its results. They are kept, and a new run makes new ones."

    def _way_on(self, command: str) -> str:
        if self._run.folder.name != WORKFLOW_FOLDER and (self._run.facts.get("succeeded") or not command):
            return f"To build the rest, give Snakemake the target {self._run.study}."
        step = f"run again:\n  {command}" if command else "repeat the command or the call that began it."
        return (
            f"What is stored is kept. To go on, {'mend the cause, and ' if self._error or self._failed else ''}{step}"
        )

    def _path(self, path: Path) -> str:
        is_below = path.absolute().is_relative_to(self._here) and self._here != self._here.parent
        return os.path.relpath(path, self._here) if is_below else str(path.absolute())

    def _paths_in(self, message: str) -> str:
        return from_here(message, self._study.layout) if self._run.folder.name == WORKFLOW_FOLDER else message


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 60:
        return "under a minute"
    if minutes < 100:
        return f"about {minutes} min"
    return f"about {minutes / 60:.1f} hours" if minutes < 48 * 60 else f"about {minutes / 60 / 24:.1f} days"


def _clock(timestamp: float) -> str:
    moment = datetime.fromtimestamp(timestamp)
    return f"{moment:%H:%M}" if moment.date() == datetime.now().date() else f"{moment:%Y-%m-%d %H:%M}"
