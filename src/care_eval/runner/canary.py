"""What the canary is to try before a study's jobs are queued."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.demand import Demand, Measured, minutes_for, tokens_in
from care_eval.planning.jobs import Jobs
from care_eval.records import print_note
from care_eval.stages.job import report_note
from care_eval.stages.listings import has_work
from care_eval.store.files import DamagedFile, read_json, write_json
from care_eval.study.fields import Spec
from care_eval.study.keys import digest, slug
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import ScoreShard, Scoring, Shard
from care_eval.study.specs import PromptSet


class Trial(Spec):
    """A generator's load and one batch of its prompts; with `scoring`, the same for their scorers."""

    prompts: PromptSet
    scoring: Scoring | None = None

    @classmethod
    def of(cls, job: Shard | ScoreShard) -> "Trial":
        return cls(prompts=job.prompts, scoring=job.scoring if isinstance(job, ScoreShard) else None)

    @property
    def tokens(self) -> int:
        return tokens_in(self.prompts)

    @property
    def name(self) -> str:
        if self.scoring is None:
            return self.prompts.model.name
        if self.prompts.corpus.info.runs_code:
            return "the sandbox"
        networks = [model.name for model in self.scoring.networks]
        return " with ".join(dict.fromkeys(filter(None, [*networks, self.scoring.languagetool]))) or "scoring"

    @cached_property
    def stem(self) -> str:
        """Equal for jobs that need the same of a node, so that more seeds or strategies need no new trial."""
        if self.scoring is None:
            return f"generate/{self.prompts.model.stem}"
        networks = [model.key for model in self.scoring.networks]
        return f"score/{slug(self.name)}-{digest(networks, self.scoring.languagetool)}"


class Canary(Spec):
    #: A hash of what its jobs ask Slurm for, such as the partition.
    place: str
    trials: tuple[Trial, ...]
    #: The name of a lock that the submitting host holds meanwhile.
    held_lock: str


#: The resources that decide which nodes a job can get.
Placement = Mapping[str, Any]
_SECONDS_PER_BATCH = 30


@dataclass
class Flight:
    """One canary job. It stands for all jobs of its study that have its placement."""

    study: str
    placement: Placement
    #: By the stem of each trial that has not passed, the job with the longest canvas that needs it.
    untried: dict[str, Demand] = field(default_factory=dict)

    @property
    def canary(self) -> Canary:
        trials = tuple(Trial.of(demand.job) for demand in self.untried.values())
        return Canary(place=digest(self.placement), trials=trials, held_lock=host_lock(self.study))

    @property
    def stem(self) -> str:
        return f"{self.study}/{digest(self.placement)}-{digest(sorted(self.untried))}"

    def memory_mb(self, attempt: int) -> int:
        return max((demand.memory_mb(attempt) for demand in self.untried.values()), default=1)

    def minutes(self, attempt: int) -> int:
        demands = list(self.untried.values())
        seconds = sum(demand.load_seconds + _SECONDS_PER_BATCH for demand in demands)
        return minutes_for(seconds, attempt, demands[0].resources) if demands else 1


def host_lock(study: str) -> str:
    return f"submitting-{study}"


def plan_flights(jobs: Jobs, study: str, placement_of: Callable[[Shard | ScoreShard], Placement]) -> dict[str, Flight]:
    """By the hash of their placement."""
    flights: dict[str, Flight] = {}
    for job in sorted(jobs.plan(study).jobs, key=lambda job: -Trial.of(job).tokens):
        placement, stem = placement_of(job), Trial.of(job).stem
        flight = flights.setdefault(digest(placement), Flight(study, placement))
        if stem not in flight.untried and not measured(jobs.layout.store, job, placement) and has_work(jobs, job):
            flight.untried[stem] = jobs.demand(job)
    return flights


def measured(store: StorePaths, job: Shard | ScoreShard, placement: Placement) -> Measured | None:
    with suppress(DamagedFile, KeyError):
        passed = read_json(store.trial(Trial.of(job).stem, digest(placement)))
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
        print_note(note)
        report_note(note)
    write_json(verdict, {})
