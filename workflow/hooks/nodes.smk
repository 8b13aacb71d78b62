# Which nodes a job asks for, for how long, and the canary that tries them first.

from functools import cache
from types import SimpleNamespace

from snakemake.resources import Resources

from care_eval.stages.listings import has_work
from care_eval.runner.canary import host_lock, measured, plan_flights
from care_eval.runner.slurm import slurm_request
from care_eval.runner.slurm import time_limit
from care_eval.planning.demand import LARGE_GB, minutes_for
from care_eval.study.shards import Shard

# For large checkpoints, the profile's default-resources can give each of these again, with large_ before its name.
PLACING = (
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


def job_of(stem):
    return JOBS.shards.get(stem) or JOBS.score_shards[stem]


def value_of(resources, name, job):
    given = {"input": SimpleNamespace(size_mb=0), "attempt": 1, "threads": 1, "rulename": "", "async_run": None}
    return resources.get(name).evaluate(SimpleNamespace(stem=job.stem), **given).value


def placement(job):
    """What the job asks Slurm for: the profile's defaults, then those for large models, then those for its rule."""
    defaults = rules.canary_verdict.rule.resources
    least = value_of(defaults, "large_from_gb", job)
    layers = [(defaults, "")]
    if JOBS.demand(job).weights_gb >= float(LARGE_GB if least is None else least):
        layers.append((defaults, "large_"))
    own = "generate_shard" if isinstance(job, Shard) else "score_shard"
    layers.append((Resources.from_mapping(workflow.resource_settings.overwrite_resources.get(own, {})), ""))
    return slurm_request(
        (name, value_of(resources, prefix + name, job))
        for resources, prefix in layers
        for name in PLACING
        if prefix + name in resources.keys()
    )


def place(gpu_rule):
    """Call after the rule. Snakemake lays set-resources over a rule's own, and `placement` has taken those in."""

    def placed(name):
        return lambda wildcards: placement(job_of(wildcards.stem)).get(name)

    gpu_rule.rule.resources.update({name: placed(name) for name in PLACING})


def job_threads(wildcards):
    return JOBS.demand(job_of(wildcards.stem)).threads(workflow.resource_settings.cores or 1)


def job_memory(wildcards, attempt):
    return JOBS.demand(job_of(wildcards.stem)).memory_mb(attempt)


def job_minutes(wildcards, attempt):
    job = job_of(wildcards.stem)
    where = placement(job)
    return within_limit(JOBS.demand(job, measured(LAYOUT.store, job, where)).minutes(attempt), where)


def timed_shards(wildcards):
    return [JOBS.shards[stem] for stem in JOBS.timings[wildcards.stem].shards]


def as_what_it_times(name):
    return lambda wildcards: placement(timed_shards(wildcards)[0]).get(name)


def timing_minutes(wildcards, attempt):
    shards = timed_shards(wildcards)
    seconds = JOBS.timings[wildcards.stem].seconds([JOBS.demand(shard) for shard in shards])
    return within_limit(minutes_for(seconds, attempt, JOBS.config.resources), placement(shards[0]))


def within_limit(minutes, where):
    if workflow.is_main_process and workflow.non_local_exec and "clusters" not in where:
        return min(minutes, time_limit(str(where.get("slurm_partition", "")) or None) or minutes)
    return minutes


@cache
def flights(study):
    return plan_flights(JOBS, study, placement)


def flight(wildcards):
    study, place = wildcards.stem.rpartition("-")[0].split("/")
    return flights(study)[place]


def as_its_jobs(name):
    return lambda wildcards: flight(wildcards).placement.get(name)


def due_reports(study):
    return [JOBS.manifest("canary", each.stem) for each in flights(study).values() if each.untried]


@cache
def verdicts_for(study):
    reports = due_reports(study)
    return [JOBS.manifest("canary_verdict", f"{study}-{digest(reports)}")] if reports else []


def canary_verdict(wildcards):
    """What a job that is yet to run waits for, on a cluster."""
    job = job_of(wildcards.stem)
    studies = JOBS.studies_with(job.stem)
    open_study(study := next((name for name in studies if name in OPENED), studies[0]))
    submits = workflow.non_local_exec or (workflow.dryrun and placement(job))
    return verdicts_for(study) if study in OPENED and submits and not SALVAGING and has_work(JOBS, job) else []


def canary_needs(wildcards):
    jobs = [demand.job for demand in flight(wildcards).untried.values()]
    scorers = [file for job in jobs if not isinstance(job, Shard) for file in JOBS.scorers(job)]
    return [JOBS.manifest("prompts", job.prompts.stem) for job in jobs] + scorers
