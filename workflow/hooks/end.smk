# What happens after the last job: the paper, the summary, and going on without the jobs that failed.

import json
import subprocess
import time

from care_eval.stages.failures import describe_failures, failures_in, partial_note
from care_eval.stages.job import cause_file
from care_eval.runner.hooks import mention_outdated, outdated_among, retire_products
from care_eval.store.files import read_json
from care_eval.store.ownership import Ledger

STARTED = time.time()
UPSTREAM = ("fetch_model", "prompts", "canary_job", "canary_verdict", "generate_shard")
NO_CAUSE = (
    "The job ended without a message: it was killed, ran out of memory or time, or was refused by Slurm. If it could "
    "not even import its code, the error is in Snakemake's own output."
)


def settle(study):
    """After a run whose jobs have all ended well."""
    if not failed_cells_text():
        retire_products(LAYOUT, study)
    if outdated_among(LAYOUT, study, LAYOUT.paper(study).glob("*")):
        from care_eval.paper.parts import rebuild_outdated

        rebuild_outdated(LAYOUT, study, JOBS.config.studies[study].paper)
    mention_outdated(LAYOUT, study)


def outdate_unfinished():
    """Snakemake puts a failed job's earlier outputs back with a new time, by which they would pass for made."""
    for job in (*workflow.scheduler.failed, *workflow.scheduler.running):
        study = job.wildcards_dict.get("study", JOBS.default_study)
        Ledger.of_study(LAYOUT, study).outdate(Path(file) for file in job.output if is_flagged(file, "update"))


def show_new_summaries():
    for study in OPENED:
        summary = LAYOUT.summary(study)
        if summary.exists() and summary.stat().st_mtime >= STARTED:
            print(f"\n{summary.read_text(encoding='utf-8')}{LAYOUT.whereabouts(study)}")


def failed_cells_text():
    manifests = (path for study in OPENED for path in JOBS.manifests_of(study) if path.exists())
    failed = failures_in(map(read_json, manifests))
    advice = "All else is stored. The same command tries only these again."
    return f"{partial_note(failed)}\n{describe_failures(failed)}\n{advice}" if failed else ""


def cause_of(job):
    for log in map(Path, job.log):
        if cause_file(log).exists():
            cause = json.loads(cause_file(log).read_text() or "{}").get("error")
            cause_file(log).unlink()
            return cause or NO_CAUSE
    return NO_CAUSE


def causes_of_unfinished():
    """By job: its own cause, or that of the first failed job that it waited for."""
    causes = {job: cause_of(job) for job in workflow.scheduler.failed}
    for job in (job for level in workflow.dag.toposorted() for job in level if job not in causes):
        if behind := [causes[each] for each in workflow.dag.job_dependencies(job) if each in causes]:
            causes[job] = behind[0]
    return causes


def go_on_without(causes):
    """Whether a second Snakemake has built the rest, which this one cannot: it drops all that a failed job feeds."""
    from care_eval.runner.hooks import give_up, has_results

    failed = workflow.scheduler.failed
    if not any(job.rule.name in (*UPSTREAM, "score_shard") for job in failed):
        return False
    if any(job.rule.name == "canary_verdict" for job in causes):
        return False
    lost = {rule: {} for rule in ("generate_shard", "score_shard")}
    for job in (job for job in causes if job.rule.name in lost):
        blocked = any(
            each.rule.name != "generate_shard" for each in workflow.dag.job_dependencies(job) if each in causes
        )
        if job in failed or blocked:
            lost[job.rule.name][job.wildcards.stem] = causes[job]
    give_up(JOBS, lost["generate_shard"], lost["score_shard"])
    if not any(has_results(JOBS, study) for study in OPENED):
        return False
    unscored = any(job.rule.name == "score_shard" and not Path(job.output.manifest).exists() for job in causes)
    allowed = [rule.name for rule in workflow.rules if rule.name not in (*UPSTREAM, *["score_shard"] * (not unscored))]
    logger.warning("Going on without the jobs that failed.")
    command = [sys.executable, "-m", "snakemake", "--allowed-rules", *allowed, "--keep-going", *sys.argv[1:]]
    folder = os.environ.get("PWD") if workflow.overwrite_workdir else None
    subprocess.run(command, cwd=folder, env=os.environ | {SALVAGE_VARIABLE: "1"})
    return True


def end_in_failure():
    outdate_unfinished()
    scheduler = workflow.scheduler
    # Something could still have run, so the run was interrupted.
    if scheduler.running or scheduler.open_jobs or not scheduler.failed:
        return
    causes = causes_of_unfinished()
    if not go_on_without(causes):
        for study in OPENED:
            mention_outdated(LAYOUT, study)
        own = dict.fromkeys(
            f"{causes[job]}" + f" See {job.log[0]}." * (causes[job] == NO_CAUSE) for job in scheduler.failed
        )
        # Where nothing is left, the cells' own causes say it all.
        cells = failed_cells_text() if any(job.rule.name == "cells" for job in workflow.dag.finished_jobs) else ""
        fail("\n".join(filter(None, [cells, *list(own)[:10]])))


onsuccess:
    try:
        for study in OPENED:
            settle(study)
    except (UserError, OSError) as error:
        fail(describe_error(error))
    if not workflow.output_settings.quiet:
        show_new_summaries()
    if text := failed_cells_text():
        fail(text)


onerror:
    try:
        end_in_failure()
    except (UserError, OSError) as error:
        fail(describe_error(error))
