"""What each job asks for: a kind of node, cores, memory and time. A rule's `resources` call the methods of `Nodes`."""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from snakemake.iocontainers import Wildcards
from snakemake.resources import Resources
from snakemake.rules import RuleProxy

from care_eval.planning.demand import LARGE_GB, minutes_for
from care_eval.planning.jobs import Jobs
from care_eval.runner.canary import CanaryJob, Placement, measured_speed, plan_canaries
from care_eval.runner.slurm import asks_for_gpu, slurm_request, time_limit
from care_eval.study.shards import ScoreShard, Shard

# Imported before the rest of Snakemake, this module runs into a circle of imports.
if TYPE_CHECKING:
    from snakemake.workflow import Workflow

# The resources that decide which nodes a job can get. For large checkpoints, the profile's default-resources can give
# each of them again, with large_ before its name; and with cpu_ for jobs that load no network.
_PLACING = (
    "slurm_partition",
    "slurm_account",
    "gpu",
    "gpu_model",
    "gres",
    "constraint",
    "qos",
    "slurm_extra",
    "clusters",
)


class Nodes:
    def __init__(self, workflow: "Workflow", jobs: Jobs) -> None:
        self._workflow, self._jobs = workflow, jobs
        self._canaries: dict[tuple[str, bool], dict[str, CanaryJob]] = {}
        self.cores: int = workflow.resource_settings.cores or 1

    def job(self, stem: str) -> Shard | ScoreShard:
        return self._jobs.shards.get(stem) or self._jobs.score_shards[stem]

    def placement(self, job: Shard | ScoreShard) -> Placement:
        """What it asks Slurm for: the profile's defaults, then those for large models, then those for its rule.

        A job that loads no network then gives up its GPU, and takes the defaults for such jobs.
        """
        # This rule has no resources of its own, and so shows the defaults.
        defaults = self._workflow.get_rule("canary_verdict").resources
        layers = [(defaults, "")]
        large_from_gb = _evaluate(defaults, "large_from_gb", job)
        weights_gb = self._jobs.demand(job).weights_gb
        if weights_gb >= float(LARGE_GB if large_from_gb is None else large_from_gb):
            layers.append((defaults, "large_"))
        rule = "generate_shard" if isinstance(job, Shard) else "score_shard"
        layers.append((Resources.from_mapping(self._workflow.resource_settings.overwrite_resources.get(rule, {})), ""))
        given = [pair for resources, prefix in layers for pair in _placing(resources, prefix, job)]
        if not weights_gb:
            own = _placing(defaults, "cpu_", job)
            if asks_for_gpu(slurm_request(given)) and not asks_for_gpu(slurm_request(own)):
                # A constraint names the kind of GPU as a rule, and no node of another partition would meet it.
                given += [("gpu", 0), ("constraint", None)]
            given += own
        return slurm_request(given)

    def place(self, rule: RuleProxy) -> None:
        """Call it after the rule. Snakemake lays set-resources over a rule's own, and `placement` has those already."""
        rule.rule.resources.update(_as_resources(lambda wildcards: self.placement(self.job(wildcards.stem))))

    def threads(self, wildcards: Wildcards) -> int:
        return self._jobs.demand(self.job(wildcards.stem)).threads(self.cores)

    def memory_mb(self, wildcards: Wildcards, attempt: int) -> int:
        return self._jobs.demand(self.job(wildcards.stem)).memory_mb(attempt)

    def minutes(self, wildcards: Wildcards, attempt: int) -> int:
        job = self.job(wildcards.stem)
        placement = self.placement(job)
        speed = measured_speed(self._jobs.layout.store, job, placement)
        return self._within_limit(self._jobs.demand(job, speed).minutes(attempt), placement)

    def submits(self, placement: Placement) -> bool:
        """Whether such a job goes to a cluster, or would if this were no dry run."""
        return bool(self._workflow.non_local_exec or (self._workflow.dryrun and placement))

    def time_limits(self) -> dict[str, int]:
        """By a model's key, the minutes that its partition allows, if they are fewer than `max_runtime_minutes`."""
        most = self._jobs.config.resources.max_runtime_minutes
        shards = {shard.prompts.model.key: shard for plan in self._jobs.plans.values() for shard in plan.shards}
        limits = {model: self._within_limit(most, self.placement(shard)) for model, shard in shards.items()}
        return {model: minutes for model, minutes in limits.items() if minutes < most}

    def timing_resources(self) -> dict[str, Callable[..., Any]]:
        """A timing job goes where the jobs that it times have gone."""

        def shards(wildcards: Wildcards) -> list[Shard]:
            return [replace(self._jobs.shards[stem], piece=None) for stem in self._jobs.timings[wildcards.stem].shards]

        def minutes(wildcards: Wildcards, attempt: int) -> int:
            seconds = self._jobs.timings[wildcards.stem].seconds(list(map(self._jobs.demand, shards(wildcards))))
            wanted = minutes_for(seconds, attempt, self._jobs.config.resources)
            return self._within_limit(wanted, self.placement(shards(wildcards)[0]))

        return {
            **_as_resources(lambda wildcards: self.placement(shards(wildcards)[0])),
            "mem_mb": lambda wildcards, attempt: self._jobs.demand(shards(wildcards)[0]).memory_mb(attempt),
            "runtime": minutes,
        }

    def stems(self, study: str) -> list[str]:
        """Those of all of its jobs that go to a node. It does not settle the canaries, which may yet pass."""
        stems = [job.stem for job in self._jobs.generation_and_scoring(study)]
        stems += [job.stem for job in self._jobs.plan(study).timings]
        return stems + [job.stem for job in plan_canaries(self._jobs, study, self.placement).values()]

    def canaries(self, study: str) -> dict[str, CanaryJob]:
        """They are planned once, since each shrinks as it passes. A tuned study plans again for its winners."""
        phase = study, self._jobs.plan(study).choosing is None
        if phase not in self._canaries:
            self._canaries[phase] = plan_canaries(self._jobs, study, self.placement)
        return self._canaries[phase]

    def canary(self, wildcards: Wildcards) -> CanaryJob:
        study, place = wildcards.stem.rpartition("-")[0].split("/")
        return self.canaries(study)[place]

    def canary_resources(self) -> dict[str, Callable[..., Any]]:
        """A canary goes where the jobs that it stands for will go."""

        def minutes(wildcards: Wildcards, attempt: int) -> int:
            canary = self.canary(wildcards)
            return self._within_limit(canary.minutes(attempt), canary.placement)

        return {
            **_as_resources(lambda wildcards: self.canary(wildcards).placement),
            "mem_mb": lambda wildcards, attempt: self.canary(wildcards).memory_mb(attempt),
            "runtime": minutes,
        }

    def _within_limit(self, minutes: int, placement: Placement) -> int:
        # `sinfo` knows only this cluster's partitions.
        if self._workflow.is_main_process and self.submits(placement) and "clusters" not in placement:
            return min(minutes, time_limit(str(placement.get("slurm_partition", "")) or None) or minutes)
        return minutes


def _as_resources(placement_of: Callable[[Wildcards], Placement]) -> dict[str, Callable[..., Any]]:
    def resource(name: str) -> Callable[[Wildcards], Any]:
        return lambda wildcards: placement_of(wildcards).get(name)

    return {name: resource(name) for name in _PLACING}


def _placing(resources: Resources, prefix: str, job: Shard | ScoreShard) -> list[tuple[str, Any]]:
    names = (name for name in _PLACING if prefix + name in resources.keys())  # noqa: SIM118
    return [(name, _evaluate(resources, prefix + name, job)) for name in names]


def _evaluate(resources: Resources, name: str, job: Shard | ScoreShard) -> Any:
    """A profile's value may be an expression, which sees a first attempt with no input."""
    given = {"input": SimpleNamespace(size_mb=0), "attempt": 1, "threads": 1, "rulename": "", "async_run": None}
    return resources.get(name).evaluate(SimpleNamespace(stem=job.stem), **given).value
