"""Where a study stands: read off its store, its journals and Slurm's queue, of which nothing is changed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from care_eval.errors import UserError
from care_eval.events import Entries, read_journal
from care_eval.planning.jobs import Jobs
from care_eval.runner.last_run import LastRun
from care_eval.runner.slurm import SlurmJob, own_jobs
from care_eval.stages.failures import Failure
from care_eval.stages.job import NO_CAUSE, cause_file, journal_file, saved_cause
from care_eval.stages.listings import is_piece_done
from care_eval.stages.record import has_cells_of
from care_eval.stages.reuse import Held, held_samples
from care_eval.store.files import json_if_whole
from care_eval.store.ownership import Ledger
from care_eval.store.samples import is_generated, known_cell, least_if_unmet
from care_eval.study.cells import Cell
from care_eval.study.shards import ScoreShard, Shard

State = Literal["done", "running", "queued", "waiting", "failed"]
_SECONDS_FOR_SLURM = 10


@dataclass(frozen=True)
class JobStatus:
    #: The folder of its log, such as generate, or `report` for all that is made of the scores.
    stage: str
    name: str
    log: Path
    #: A queued job is in Slurm's queue. A waiting one has not been started or submitted.
    state: State
    journal: Entries
    slurm: SlurmJob | None
    #: Its failed cells, and why it failed as a whole.
    failures: list[Failure]
    cause: str | None
    #: It is set for generation and scoring.
    job: Shard | ScoreShard | None


class StudyStatus:
    """Use it within the run's folder."""

    def __init__(self, run: LastRun) -> None:
        self.run, self.jobs = run, Jobs(run.config)
        self.jobs.split_within(run.facts.get("time_limits", {}))
        self.plan, self.layout, self._store = self.jobs.plan(run.study), self.jobs.layout, self.jobs.layout.store
        #: By stem, as Snakemake spells that in a comment.
        self._queue: dict[str, SlurmJob] = {}
        self.slurm_fault = ""
        try:
            found = own_jobs(run.folder, seconds=_SECONDS_FOR_SLURM) if run.facts.get("on_cluster", True) else {}
            self._queue = {job.comment.partition("_wildcards_")[2]: job for job in found.values()}
        except UserError as error:
            self.slurm_fault = str(error)
        #: Cells are known by their keys. Those whose budgets cannot be met get no samples, and leave nothing to do.
        self.unmet = {cell.key for cell in self.plan.work if least_if_unmet(self._store, cell) is not None}
        self.held = held_samples(self._store, self.plan.work) | dict.fromkeys(self.unmet, Held(0, 0))
        self.generated = {cell.key for cell in self.plan.work if is_generated(self._store, cell)}

    @cached_property
    def scored(self) -> set[str]:
        def is_scored(cell: Cell, job: ScoreShard) -> bool:
            known = known_cell(self._store, cell)
            return cell.key in self.generated and (known is None or self._store.scores(known, job.scoring).exists())

        return {cell.key for job in self.plan.score_shards for cell in self.jobs.cells_in(job) if is_scored(cell, job)}

    @cached_property
    def products(self) -> dict[Path, bool]:
        """The tables, the figures and the summary, and whether each is up to date."""
        layout, study, record = self.layout, self.run.study, self.plan.record
        files = [layout.table(study, name) for name in record.tables]
        files += [*(layout.figure(study, name) for name in record.figures), layout.summary(study)]
        if self.plan.choosing or not has_cells_of(layout, record):
            return dict.fromkeys(files, False)
        # A run that makes the cells table again makes all others again.
        facts = self.run.facts
        since = self.run.started if study in facts.get("tabulates", ()) and not facts.get("succeeded") else 0
        ledger = Ledger.of_study(layout, study)
        return {file: _is_newer(file, since) and not ledger.is_outdated(file) for file in files}

    @cached_property
    def of_jobs(self) -> list[JobStatus]:
        """Those that have a manifest are all here. Any other is here once it has been queued or has begun."""
        planned = self.jobs.generation_and_scoring(self.run.study)
        found = [self._of_job("generate" if isinstance(job, Shard) else "score", job.stem, job) for job in planned]
        for manifest in (*self.jobs.manifests_of(self.run.study), *map(Path, self.jobs.timed(self.run.study))):
            _, stage, stem = self._store.relative(manifest).removesuffix(".json").split("/", 2)
            if stage not in ("generate", "score"):
                found.append(self._of_job(stage, stem))
        found += (self._of_job("canary", stem) for stem in self._canaries())
        files = self.layout.study_logs(self.run.study).glob("*")
        logs = {file.with_suffix(".log") for file in files if file.suffix in (".log", ".error")}
        return [*found, *(self._status("report", log.stem, log, True) for log in sorted(logs))]

    def _canaries(self) -> Iterator[str]:
        study = self.run.study
        names = {file.stem for file in (self.layout.logs / "canary" / study).glob("*")}
        for stem, job in self._queue.items():
            if job.comment.startswith("rule_canary_job_") and stem.rpartition("_")[0] == study:
                names.add(stem.rpartition("_")[2])
        yield from (f"{study}/{name}" for name in sorted(names))
        # The verdict on them is named by the study and a hash.
        yield from {file.stem for file in (self.layout.logs / "canary").glob(f"{study}-{'?' * 16}.*")}

    def _of_job(self, stage: str, stem: str, job: Shard | ScoreShard | None = None) -> JobStatus:
        manifest, failures = self._store.manifest(stage, stem), []
        is_done = stage == "canary" or manifest.exists()
        if job is not None:
            keys = {cell.key for cell in self.jobs.cells_in(job)}
            is_done = keys <= self.scored and is_done if isinstance(job, ScoreShard) else self._has_generated(job)
            # A run tries again the cells that failed before it, but takes up no job twice for one that fails in it.
            if _is_newer(manifest, self.run.started if self.run.is_alive else 0):
                is_done |= self.run.is_alive
                failures = json_if_whole(manifest).get("failed", [])
            if isinstance(job, ScoreShard):
                failures = [each for each in failures if each["key"] in self.generated or each["key"] not in keys]
        return self._status(stage, stem, self.layout.logs / stage / f"{stem}.log", is_done, failures, job)

    def _has_generated(self, job: Shard) -> bool:
        if all(cell.key in self.generated for cell in job.work):
            return True
        return not job.finishes_cells and is_piece_done(self._store, self._store.manifest("generate", job.stem))

    def _status(
        self,
        stage: str,
        stem: str,
        log: Path,
        is_done: bool,
        failures: Sequence[Failure] = (),
        job: Shard | ScoreShard | None = None,
    ) -> JobStatus:
        journal, slurm = read_journal(journal_file(log)), self._queue.get(stem.replace("/", "_"))
        if not (journal.is_alive or slurm or _is_newer(journal_file(log), self.run.started)):
            journal = Entries(False, [])
        cause = saved_cause(log) if _is_newer(cause_file(log), self.run.started) else None
        # The workflow will say the same at its end, which may be days away.
        if self.run.is_alive and journal.is_cut_short and not self.slurm_fault:
            cause = cause or NO_CAUSE
        state: State = "done" if is_done else "waiting"
        # Until a job has written its manifest, only its journal names the cells that failed.
        so_far = [line["failed"] for line in journal.lines if "failed" in line]
        if journal.is_alive or slurm:
            state, cause = "running" if journal.is_alive or (slurm and slurm.has_node) else "queued", None
            failures = so_far
        elif failures:
            state, cause = "failed", None
        elif so_far or cause:
            state, failures = "failed", so_far
        name = stem if stage == "report" else stem.rpartition("-")[0]
        return JobStatus(stage, name, log, state, journal, slurm, list(failures), cause, job)


def _is_newer(file: Path, since: float) -> bool:
    with suppress(FileNotFoundError):
        return file.stat().st_mtime >= since
    return False
