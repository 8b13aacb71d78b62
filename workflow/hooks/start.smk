# What happens before any job: taking a study in hand, finding its stale files, and the preflight.

import atexit
from collections import defaultdict
from contextlib import ExitStack

from snakemake.io import is_flagged

from care_eval.errors import describe_error
from care_eval.stages.job import report_mistake, report_note, report_totals
from care_eval.runner.slurm import asks_for_gpu
from care_eval.runner.slurm import requeue_preempted, wait_for_earlier_jobs
from care_eval.runner.warm import warm_process
from care_eval.runner.warm import ON_DEVICE, topics_of
from care_eval.runner.hooks import clear_the_way
from care_eval.runner.run import stale_files
from care_eval.store.locks import locked

# Set for the run that builds what is left after jobs have failed. Its parent holds the locks.
SALVAGE_VARIABLE = "CARE_EVAL_SALVAGE"
SALVAGING = SALVAGE_VARIABLE in os.environ
# The studies that the targets need, the locks that are held, and what kept a study from being opened.
OPENED, HELD, OBSTACLES = [], ExitStack(), []


def open_study(study):
    """Called while the DAG is built, so that only the studies that are asked for are locked and checked."""
    planned = JOBS.plan(study)
    if study in OPENED or not workflow.is_main_process or workflow.executor_plugin is None:
        return planned
    OPENED.append(study)
    try:
        if not (workflow.dryrun or SALVAGING):
            wait_for_turn(study)
        force_stale(study)
    except (UserError, OSError) as error:
        # Raised from here, it would come with a traceback.
        OBSTACLES.append(describe_error(error))
    return planned


def force_stale(study):
    for stale in stale_files(JOBS, study, retry_failures=not SALVAGING):
        workflow.dag.forcefiles.add(str(stale.file))
        if stale.damaged:
            tell(f"{stale.damaged} is missing or damaged, and will be made again")


def settled(study):
    """Its plan. A tuned study has none until its settings are chosen, and Snakemake asks again when they are."""
    if choosing := open_study(study).choosing:
        checkpoints.choose_settings.get(study=study, key=choosing.key)
        planned = JOBS.replan(study)
        flights.cache_clear()
        verdicts_for.cache_clear()
        force_stale(study)
        products = len(planned.record.tables + planned.record.figures)
        report_totals({"generate": len(planned.shards), "score": len(planned.score_shards), "report": products})
    return JOBS.plan(study)


def wait_for_turn(study):
    # All anew and in one order, so that two runs cannot wait for each other.
    HELD.close()
    for name in sorted(OPENED):
        HELD.enter_context(locked(LAYOUT.study_lock(name), f"the study {name}"))
    if workflow.non_local_exec:
        wait_for_earlier_jobs(Path.cwd(), [job.stem for job in (*JOBS.plan(study).jobs, *flights(study).values())])
        flights.cache_clear()
    workflow.iocache.clear()


def tell(note):
    logger.warning(f"{note}.")
    report_note(note)


def fail(message):
    report_mistake(message)
    raise WorkflowError(message)


def warm_up(pending):
    """Jobs on this machine fork from one process, which imports their libraries once."""
    rules = [rule for rule in pending if not (workflow.non_local_exec and rule in ON_DEVICE)]
    work = [job_of(stem) for rule in ("generate_shard", "score_shard") if rule in rules for stem in pending[rule]]
    rules += ["cells", "table", "figure"] * ("choose_settings" in rules)
    topics = topics_of(rules, (job for job in work if has_work(JOBS, job)))
    os.environ.update(HELD.enter_context(warm_process(Path(workflow.basedir, "scripts"), topics)))
    atexit.register(HELD.close)


def check_before_starting():
    from care_eval.stages.preflight import preflight

    if OBSTACLES:
        raise UserError("\n".join(OBSTACLES))
    pending, wants_gpus, products = defaultdict(set), False, 0
    for job in workflow.dag.needrun_jobs():
        pending[job.rule.name].add(job.wildcards_dict.get("stem"))
        wants_gpus = wants_gpus or asks_for_gpu(job.resources)
        products += "record" in job.input.keys()
        clear_the_way((Path(file) for file in job.output if not is_flagged(file, "update")), map(Path, job.log))
    if not USES_CONDA:
        warm_up(pending)
    if not SALVAGING:
        report_totals({stage: len(pending[f"{stage}_shard"]) for stage in ("generate", "score")} | {"report": products})
        preflight(JOBS, pending, on_cluster=workflow.non_local_exec, wants_gpus=wants_gpus)
    if workflow.non_local_exec:
        requeue_preempted(Path.cwd(), workflow.remote_execution_settings.seconds_between_status_checks * 3)
    for study in OPENED if pending["canary_job"] else ():
        HELD.enter_context(locked(LAYOUT.store.lock(host_lock(study)), f"the study {study}"))


onstart:
    try:
        check_before_starting()
        JOBS.registry.versions.remember()
    except (UserError, OSError) as error:
        OBSTACLES[:] = [describe_error(error)]
    if OBSTACLES:
        fail(OBSTACLES[0])
