"""When a study's generation and scoring will end: by the speed of its own jobs, and else by the plan's estimate."""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from care_eval.planning.demand import most_passes
from care_eval.runner.status import JobStatus, StudyStatus
from care_eval.store.samples import known_cell
from care_eval.study.shards import ScoreShard, Shard

Job = Shard | ScoreShard


class Pace(NamedTuple):
    #: What a job takes before its first sample: to load its models, and to search its budgets.
    start_seconds: float
    #: The seconds that its work takes for each that the plan estimates.
    slowness: float


class Forecast(NamedTuple):
    #: Until the last job ends, if so many run at a time and none waits in a queue.
    seconds: float
    at_a_time: int
    #: The share of the jobs' seconds that rests on a measured speed, and not on the plan's estimate.
    measured: float


def own_seconds_left(status: JobStatus) -> float | None:
    """None until it has measured its speed. A job that has fallen silent gets slower, and not nearer to its end."""
    if status.state != "running" or "done" not in (facts := status.journal.facts) or "ended" in facts:
        return None
    seconds = facts["seconds"] + max(0, time.time() - facts["at"])
    return float(seconds * max(0, facts["total"] - facts["done"]) / facts["done"])


def forecast(study: StudyStatus) -> Forecast | None:
    """None if no generation or scoring is left."""
    left = ("running", "queued", "waiting") if study.run.is_alive else ("running", "queued")
    due = [
        each for each in study.of_jobs if each.state in left and each.job and study.run.is_due(f"{each.stage}_shard")
    ]
    if not due:
        return None
    paces, by_stage, estimated = _paces(study), defaultdict(list), 0.0
    # Those that run have their places already.
    for status in sorted(due, key=lambda status: status.state != "running"):
        assert status.job is not None
        demand, pace = study.jobs.demand(status.job), paces.get(_kind(status.job))
        if (seconds := own_seconds_left(status)) is None:
            start_seconds, slowness = pace or Pace(demand.load_seconds, 1)
            work = slowness * demand.seconds * _share_left(study, status.job)
            began = status.journal.facts.get("started") if status.state == "running" else None
            seconds = work and work + max(0, start_seconds - (time.time() - began if began else 0))
        by_stage[status.stage].append(seconds)
        estimated += 0 if pace else seconds
    states = [status.state for status in due]
    at_a_time = states.count("running") or states.count("queued") or 1
    measured = 1 - estimated / sum(map(sum, by_stage.values())) if estimated else 1
    return Forecast(sum(_in_turn(each, at_a_time) for each in by_stage.values()), at_a_time, measured)


def _in_turn(jobs: Iterable[float], at_a_time: int) -> float:
    ends = [0.0] * at_a_time
    for seconds in jobs:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def _kind(job: Job) -> tuple[str, ...]:
    """Jobs of one kind load the same models, so the plan is taken to be as far off for each."""
    if isinstance(job, Shard):
        return (job.prompts.model.key,)
    return job.scoring.evaluator.key, job.scoring.featurizer.key, job.prompts.corpus.task


def _paces(study: StudyStatus) -> dict[tuple[str, ...], Pace]:
    found = defaultdict(list)
    for status in study.of_jobs:
        if status.job is not None and "done" in (facts := status.journal.facts):
            whole = facts["seconds"] / facts["done"] * _units(study, status.job)
            # A job with very many cells takes them in rounds, and times each anew.
            start_seconds = min(line["at"] - line["seconds"] for line in status.journal.lines if "done" in line)
            start_seconds -= facts.get("started", start_seconds)
            found[_kind(status.job)].append(Pace(start_seconds, whole / study.jobs.demand(status.job).seconds))
    return {kind: Pace(*map(fmean, zip(*paces, strict=True))) for kind, paces in found.items()}


def _units(study: StudyStatus, job: Job) -> float:
    """All of its work, as its progress counts that: in cells, or in the steps of all samples."""
    known = ((cell, known_cell(study.layout.store, cell)) for cell in study.jobs.cells_in(job))
    steps = {found.key: found.steps * sum(study.held[cell.key]) for cell, found in known if found}
    if isinstance(job, ScoreShard):
        return len(steps) or len(study.jobs.cells_in(job))
    return sum(steps.values()) / (job.piece.of if job.piece else 1)


def _share_left(study: StudyStatus, job: Job) -> float:
    cells = study.jobs.cells_in(job)
    if isinstance(job, ScoreShard):
        return fmean(cell.key not in study.scored for cell in cells)
    if job.stage in ("search", "join"):
        return float(job.stage == "search")
    lacking = [study.held[cell.key].lacking / cell.prompts.expected_samples for cell in cells]
    share = fmean(lacking, list(map(most_passes, cells)))
    if job.piece is None:
        return share
    # What is stored belongs first to the pieces that have begun.
    pieces = (
        each
        for each in study.of_jobs
        if isinstance(each.job, Shard) and each.job.stage == "piece" and each.job.work is job.work
    )
    unfinished = [each for each in pieces if each.state != "done"]
    begun = [each.journal.facts for each in unfinished if own_seconds_left(each) is not None]
    left = share * job.piece.of - sum(1 - facts["done"] / facts["total"] for facts in begun)
    return min(1, max(0, left) / (len(unfinished) - len(begun)))
