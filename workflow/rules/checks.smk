import os
from collections import defaultdict

from care_eval.stages.job import report_mistake
from care_eval.store.manifests import withdraw_broken

# Snakemake knows only the manifests, so a cell that was deleted or damaged must take its manifest with it.
if workflow.is_main_process:
    for reason in withdraw_broken(LAYOUT.store, JOBS.manifests()):
        logger.warning(reason)


def outdated_mark(wildcards):
    """An input of the cells table that is renewed when the table is out of date.

    Asked for one figure, Snakemake would not look behind a table that exists.
    """
    study = plan(wildcards).record.name
    mark = Path(".snakemake", "outdated", study)
    outdated = JOBS.tables_outdated(study)
    if outdated or not mark.exists():
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.write_text(str(STARTED))
        os.utime(mark, (STARTED, STARTED) if outdated else (1, 1))
    return str(mark)


def check_before_starting():
    from care_eval.stages.preflight import preflight

    pending, wants_gpus = defaultdict(set), False
    for job in workflow.dag.needrun_jobs():
        pending[job.rule.name].add(job.wildcards_dict.get("stem"))
        wants_gpus = wants_gpus or bool(job.resources.get("gpu"))
    try:
        preflight(JOBS, pending, on_cluster=workflow.non_local_exec, wants_gpus=wants_gpus)
    except UserError as error:
        report_mistake(str(error))
        raise WorkflowError(str(error)) from None


onstart:
    check_before_starting()
    JOBS.registry.versions.remember()
