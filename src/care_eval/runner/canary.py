"""What a canary must try before a study's jobs are queued, on which kinds of node, and the verdict."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.events import announce
from care_eval.planning.demand import Demand, Measured, minutes_for, tokens_in
from care_eval.planning.jobs import Jobs
from care_eval.stages.listings import has_work
from care_eval.store.files import DamagedFile, read_json, write_json
from care_eval.study.fields import Spec
from care_eval.study.keys import digest, slug
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import ScoreShard, Scoring, Shard
from care_eval.study.specs import PromptSet

#: The resources that decide which nodes a job can get.
Placement = Mapping[str, Any]
_SECONDS_PER_BATCH = 30


class Probe(Spec):
    """A generator's load and one batch of its prompts; with `scoring`, the same for their scorers."""

    prompts: PromptSet
    scoring: Scoring | None = None
    #: This is false for a job of a split shard that needs only the store.
    loads: bool = True

    @classmethod
    def of(cls, job: Shard | ScoreShard) -> "Probe":
        if isinstance(job, ScoreShard):
            return cls(prompts=job.prompts, scoring=job.scoring)
        return cls(prompts=job.prompts, loads=job.loads_model)

    @property
    def name(self) -> str:
        if self.scoring is None:
            return self.prompts.model.name if self.loads else "joining"
        if self.prompts.corpus.info.runs_code:
            return "the sandbox"
        scorers = [model.name for model in self.scoring.networks]
        if self.scoring.languagetool:
            scorers.append(self.scoring.languagetool)
        return " with ".join(dict.fromkeys(scorers)) or "scoring"

    @cached_property
    def stem(self) -> str:
        """It is equal for jobs that need the same of a node, so that more seeds or strategies need no new probe."""
        if self.scoring is None:
            return f"generate/{self.prompts.model.stem}" if self.loads else "join"
        networks = [model.key for model in self.scoring.networks]
        return f"score/{slug(self.name)}-{digest(networks, self.scoring.languagetool)}"


class Canary(Spec):
    """What a canary job is told."""

    #: A hash of what its jobs ask Slurm for, such as the partition.
    place: str
    probes: tuple[Probe, ...]
    #: The name of a lock that the submitting host holds meanwhile.
    held_lock: str


@dataclass
class CanaryJob:
    """It stands for all jobs of its study that have its placement."""

    study: str
    placement: Placement
    #: By the stem of each probe that has not passed, the job with the longest canvas that needs it.
    due: dict[str, Demand] = field(default_factory=dict)

    @property
    def canary(self) -> Canary:
        probes = tuple(Probe.of(demand.job) for demand in self.due.values())
        return Canary(place=digest(self.placement), probes=probes, held_lock=host_lock(self.study))

    @property
    def stem(self) -> str:
        return f"{self.study}/{digest(self.placement)}-{digest(sorted(self.due))}"

    def memory_mb(self, attempt: int) -> int:
        return max((demand.memory_mb(attempt) for demand in self.due.values()), default=1)

    def minutes(self, attempt: int) -> int:
        demands = list(self.due.values())
        seconds = sum(demand.load_seconds + _SECONDS_PER_BATCH for demand in demands)
        return minutes_for(seconds, attempt, demands[0].resources) if demands else 1


def host_lock(study: str) -> str:
    return f"submitting-{study}"


def plan_canaries(
    jobs: Jobs, study: str, placement_of: Callable[[Shard | ScoreShard], Placement]
) -> dict[str, CanaryJob]:
    """A study has one for each placement, under the hash of that."""
    canaries: dict[str, CanaryJob] = {}
    for job in sorted(jobs.generation_and_scoring(study), key=lambda job: -tokens_in(job.prompts)):
        placement, stem = placement_of(job), Probe.of(job).stem
        canary = canaries.setdefault(digest(placement), CanaryJob(study, placement))
        if stem not in canary.due and not measured_speed(jobs.layout.store, job, placement) and has_work(jobs, job):
            canary.due[stem] = jobs.demand(job)
    return canaries


def measured_speed(store: StorePaths, job: Shard | ScoreShard, placement: Placement) -> Measured | None:
    with suppress(DamagedFile, KeyError):
        passed = read_json(store.trial(Probe.of(job).stem, digest(placement)))
        return Measured(passed["seconds_per_token"], passed["load_seconds"])
    return None


def judge_canaries(layout: Layout, reports: list[Path], verdict: Path) -> None:
    """Let the study's jobs be queued, or name all that the canaries found wrong."""
    found = [read_json(report) for report in reports]
    if faults := [f"  - {fault}" for report in found for fault in report["faults"]]:
        for path in reports:
            path.unlink()
        hosts = " and ".join(dict.fromkeys(report["host"] for report in found))
        raise UserError("\n".join([f"No job was queued, since the canary on {hosts} found:", *dict.fromkeys(faults)]))
    for note in dict.fromkeys(note for report in found for note in report["notes"]):
        announce(note)
    write_json(verdict, {})
