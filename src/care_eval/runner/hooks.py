"""What happens before a run's first job, and after its last."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from snakemake.exceptions import WorkflowError
from snakemake.io import is_flagged
from snakemake.jobs import Job
from snakemake.logging import logger

from care_eval.deferred import deferred_imports
from care_eval.errors import UserError, describe_error
from care_eval.events import tell
from care_eval.planning.jobs import Jobs
from care_eval.runner.canary import host_lock
from care_eval.runner.run import SALVAGE_VARIABLE, Run
from care_eval.runner.slurm import asks_for_gpu, requeue_preempted
from care_eval.runner.warm import ON_DEVICE, topics_of, warm_process
from care_eval.stages.failures import Failures, describe_failures, failures_in, partial_note
from care_eval.stages.job import NO_CAUSE, cause_file, files_of_log, is_log, save_cause, saved_cause
from care_eval.stages.listings import generated_for, has_work, list_samples, list_scores
from care_eval.stages.record import closing_words, mention_outdated, outdated_among, retire_products
from care_eval.store.files import is_stamped, json_if_whole, read_json
from care_eval.store.locks import locked
from care_eval.store.ownership import Ledger, keep_unless
from care_eval.study.shards import ScoreShard

with deferred_imports():
    from care_eval.paper.parts import rebuild_outdated
    from care_eval.runner.preflight import preflight
    from care_eval.stages.score import current_scores

_BEFORE_SCORING = ("fetch_model", "prompts", "canary_job", "canary_verdict", "generate_shard")
_MOST_CAUSES = 10


@contextmanager
def _naming_mistakes() -> Iterator[None]:
    """A mistake that ends the run reaches the user as its message, through Snakemake and through a command."""
    try:
        yield
    except (UserError, OSError) as error:
        tell(error=describe_error(error))
        raise WorkflowError(describe_error(error)) from None


@_naming_mistakes()
def before_first_job(run: Run) -> None:
    if run.obstacles:
        raise UserError("\n".join(run.obstacles))
    workflow, due = run.workflow, list(run.workflow.dag.needrun_jobs())
    stems = defaultdict(set)
    for job in due:
        stems[job.rule.name].add(job.wildcards_dict.get("stem"))
        _rescue_foreign_files(job)
        for log in job.log:
            cause_file(Path(log)).unlink(missing_ok=True)
    tabulated = [job.wildcards_dict.get("study", run.jobs.default_study) for job in due if job.rule.name == "cells"]
    tell(rules=list(stems), tabulates=tabulated)
    if not run.uses_conda:
        _warm_up(run, stems)
    if not run.is_salvage:
        totals = {stage: len(stems[f"{stage}_shard"]) for stage in ("generate", "score")}
        tell(totals=totals | {"report": sum(bool(job.input.get("record")) for job in due)})
        wants_gpus = any(asks_for_gpu(job.resources) for job in due)
        preflight(run.jobs, stems, on_cluster=workflow.non_local_exec, wants_gpus=wants_gpus)
    if workflow.non_local_exec:
        requeue_preempted(Path.cwd(), workflow.remote_execution_settings.seconds_between_status_checks * 3)
    if stems["canary_job"]:
        for study in run.open_studies:
            run.held.enter_context(locked(run.layout.store.lock(host_lock(study)), f"the study {study}"))
    run.jobs.registry.plugins.versions.remember()


def _rescue_foreign_files(job: Job) -> None:
    """Snakemake deletes a job's outputs and logs before it starts, whoever wrote them."""
    for file in job.output:
        if not is_flagged(file, "update"):
            keep_unless(is_stamped, Path(file))
    for log in job.log:
        for file in files_of_log(Path(log)):
            keep_unless(is_log, file)


def _warm_up(run: Run, stems: Mapping[str, Collection[str]]) -> None:
    """Jobs on this machine fork from one process, which imports their libraries once."""
    rules = [rule for rule in stems if not (run.workflow.non_local_exec and rule in ON_DEVICE)]
    jobs = [run.nodes.job(stem) for rule in ("generate_shard", "score_shard") if rule in rules for stem in stems[rule]]
    # The jobs behind a checkpoint are not in the DAG yet.
    if "choose_settings" in rules:
        rules += ["cells", "table", "figure"]
    topics = topics_of(rules, (job for job in jobs if has_work(run.jobs, job)))
    os.environ.update(run.held.enter_context(warm_process(Path(run.workflow.basedir, "scripts"), topics)))


@_naming_mistakes()
def after_success(run: Run) -> None:
    """All jobs have ended well, though cells within them may have failed."""
    layout, failed_cells = run.layout, _describe_failed_cells(run)
    for study in run.open_studies:
        if not failed_cells:
            retire_products(layout, study)
        if outdated_among(layout, study, layout.paper(study).glob("*")):
            rebuild_outdated(layout, study, run.jobs.config.studies[study].paper)
        mention_outdated(layout, study)
        summary = layout.summary(study)
        if summary.exists() and summary.stat().st_mtime >= run.started and not run.workflow.output_settings.quiet:
            print(f"\n{closing_words(layout, study, summary.read_text(encoding='utf-8'))}")
    if failed_cells:
        raise UserError(failed_cells)
    tell(succeeded=True)


def _describe_failed_cells(run: Run) -> str:
    manifests = (path for study in run.open_studies for path in run.jobs.manifests_of(study) if path.exists())
    failed = failures_in(map(read_json, manifests))
    advice = "All else is stored. The same command tries only these again."
    return f"{partial_note(failed)}\n{describe_failures(failed)}\n{advice}" if failed else ""


@_naming_mistakes()
def after_failure(run: Run) -> None:
    scheduler = run.workflow.scheduler
    # Snakemake puts a failed job's earlier outputs back with a new time, by which they would pass for current.
    for job in (*scheduler.failed, *scheduler.running):
        ledger = Ledger.of_study(run.layout, job.wildcards_dict.get("study", run.jobs.default_study))
        ledger.outdate(Path(file) for file in job.output if is_flagged(file, "update"))
    # If something could still have run, the run was interrupted.
    if scheduler.running or scheduler.open_jobs or not scheduler.failed:
        return
    causes = _causes_of_unfinished(run)
    if _salvage(run, causes):
        return
    for study in run.open_studies:
        mention_outdated(run.layout, study)
    lines = [f"{NO_CAUSE} See {job.log[0]}." if causes[job] == NO_CAUSE else causes[job] for job in scheduler.failed]
    lines = list(dict.fromkeys(lines))[:_MOST_CAUSES]
    # Where no cell is left for a table, the causes above say it all.
    has_table = any(job.rule.name == "cells" for job in run.workflow.dag.finished_jobs)
    if has_table and (failed_cells := _describe_failed_cells(run)):
        lines.insert(0, failed_cells)
    raise UserError("\n".join(lines))


def _causes_of_unfinished(run: Run) -> dict[Job, str]:
    """Each job has its own cause, or that of the first failed job that it waited for."""
    dag = run.workflow.dag
    causes = {job: _cause_of(Path(job.log[0])) for job in run.workflow.scheduler.failed}
    for job in (job for level in dag.toposorted() for job in level if job not in causes):
        if behind := [causes[each] for each in dag.job_dependencies(job) if each in causes]:
            causes[job] = behind[0]
    return causes


def _cause_of(log: Path) -> str:
    """A job that could leave none gets one, or `status` would take it for interrupted."""
    if not (cause := saved_cause(log)):
        save_cause(log, cause := NO_CAUSE)
    return cause


def _salvage(run: Run, causes: Mapping[Job, str]) -> bool:
    """Whether a second Snakemake has built the rest. This one cannot, since it drops all that a failed job feeds."""
    workflow, failed = run.workflow, run.workflow.scheduler.failed
    if not any(job.rule.name in (*_BEFORE_SCORING, "score_shard") for job in failed):
        return False
    if any(job.rule.name == "canary_verdict" for job in causes):
        return False
    # A scoring job's manifest is made from those of its generation.
    for rule, give_up in (("generate_shard", _give_up_generating), ("score_shard", _give_up_scoring)):
        for job in (job for job in causes if job.rule.name == rule):
            # A job that waited only for generation can go on with the samples that there are.
            waited_for = {each.rule.name for each in workflow.dag.job_dependencies(job) if each in causes}
            if job in failed or waited_for - {"generate_shard"}:
                give_up(run.jobs, job.wildcards.stem, Failures(otherwise=causes[job]))
    if not any(_has_results(run.jobs, job) for study in run.open_studies for job in run.jobs.plan(study).score_shards):
        return False
    allowed = [rule.name for rule in workflow.rules if rule.name not in _BEFORE_SCORING]
    if all(Path(job.output.manifest).exists() for job in causes if job.rule.name == "score_shard"):
        allowed.remove("score_shard")
    logger.warning("Going on without the jobs that failed.")
    command = [sys.executable, "-m", "snakemake", "--allowed-rules", *allowed, "--keep-going", *sys.argv[1:]]
    folder = os.environ.get("PWD") if workflow.overwrite_workdir else None
    subprocess.run(command, cwd=folder, env=os.environ | {SALVAGE_VARIABLE: "1"})
    return True


def _give_up_generating(jobs: Jobs, stem: str, failures: Failures) -> None:
    """Writes the job's manifest from what the store holds."""
    store, shard = jobs.layout.store, jobs.shards[stem]
    list_samples(store, shard, store.manifest("generate", stem), shard.prompts.samples, failures, {})


def _give_up_scoring(jobs: Jobs, stem: str, failures: Failures) -> None:
    store, shard = jobs.layout.store, jobs.score_shards[stem]
    scored = current_scores(store, generated_for(shard, store).cells, shard.scoring)
    list_scores(store, shard, store.manifest("score", stem), scored, failures, {})


def _has_results(jobs: Jobs, job: ScoreShard) -> bool:
    """Whether any of its cells is scored, or is waiting to be."""
    store = jobs.layout.store
    if (scored := store.manifest("score", job.stem)).exists():
        return bool(read_json(scored)["cells"])
    return any(json_if_whole(store.manifest("generate", stem)).get("files") for stem in job.shards)
