"""Checks on the submitting host, before any download starts or any job is queued."""

from collections.abc import Collection, Iterator, Mapping

from care_eval.errors import SetupError, UserError
from care_eval.metrics.sandbox import require_consent, require_sandbox
from care_eval.models.downloads import download_model, is_downloaded, require_runnable
from care_eval.planning.demand import LARGE_GB, Demand
from care_eval.planning.jobs import Jobs
from care_eval.runner.slurm import shows_no_gpu
from care_eval.stages.listings import has_work
from care_eval.store.hub import Pin, cache_space, require_access, snapshot
from care_eval.store.samples import is_generated
from care_eval.study.specs import Corpus, ModelSpec
from care_eval.tasks.corpora import open_corpus

_WORKING_GB = 2
_LAPTOP_HOURS = 24
_NO_CLUSTER_GPU = "Jobs ask for a GPU, but `sinfo` shows none. Use another cluster, or set gpu: 0 in the profile."


def preflight(jobs: Jobs, pending: Mapping[str, Collection[str]], on_cluster: bool, wants_gpus: bool) -> None:
    """`pending` has the stems of the jobs to be run, by rule. Raises one error that names every obstacle."""
    store = jobs.layout.store
    generating = [jobs.shards[stem] for stem in pending.get("generate_shard", ())]
    scoring = [jobs.score_shards[stem] for stem in pending.get("score_shard", ())]
    work = [jobs.demand(job) for job in generating if not all(is_generated(store, cell) for cell in job.work)]
    unscored = [job for job in scoring if has_work(jobs, job)]
    work += map(jobs.demand, unscored)
    if on_cluster and wants_gpus and shows_no_gpu():
        raise UserError(_NO_CLUSTER_GPU)
    if not on_cluster and not jobs.config.resources.allow_cpu:
        _require_local_gpu(jobs, work)
    if any(job.prompts.corpus.info.runs_code for job in unscored):
        require_consent(jobs.config.allow_code_execution)
        # A node's sandbox is tried by the canary.
        if not on_cluster:
            require_sandbox()
    for check, settings in {(job.prompts.corpus.info.check_server, job.scoring) for job in unscored}:
        if check:
            check(settings)

    models = {model.stem: model for demand in work for model in demand.models if model.on_hub}
    # Packed texts are scored with their model's tokenizer, and against their corpus.
    packed = [job.prompts for job in unscored if job.scoring.packed]
    models |= {prompts.model.stem: prompts.model for prompts in packed if prompts.model.on_hub}
    absent = [model for model in models.values() if not is_downloaded(model, store)]
    unprepared = [stem for stem in pending.get("prompts", ()) if not store.prompts(stem).exists()]
    for job in {job.prompts.setup_key: job for job in unscored}.values():
        if job.prompts.corpus.data and job.prompts.stem in unprepared and job.prompts.corpus.info.check:
            job.prompts.corpus.info.check(job, store)
    corpora = {jobs.prompt_sets[stem].corpus for stem in unprepared}
    if obstacles := [*_out_of_reach(jobs, absent, corpora), *_lack_of_disk(absent)]:
        raise UserError("\n".join(obstacles))
    for model in absent:
        # Its rule has run, but the cache has been emptied since, and a compute node could not mend that.
        if model.stem not in pending.get("fetch_model", ()):
            download_model(model, store)
    for corpus in {prompts.corpus for prompts in packed if prompts.corpus.data is None} - corpora:
        open_corpus(corpus, store)


def _require_local_gpu(jobs: Jobs, work: list[Demand]) -> None:
    # A scoring job holds its evaluator and its featurizer at once.
    loads = [[model for model in demand.models if model.memory_gb is not None] for demand in work]
    largest = max(loads, key=_stored_gb, default=[])
    if _stored_gb(largest) < LARGE_GB:
        return
    from care_eval.models.devices import accelerator

    kind, memory, has_bfloat16 = accelerator()
    # Large checkpoints are stored in bfloat16, and take twice the room on a GPU that lacks it.
    doubled = [model for model in largest if memory and not has_bfloat16 and model.dtype is None]
    needed = _stored_gb(largest + doubled) + _WORKING_GB
    hours = sum(demand.seconds for demand in work) / 3600
    if memory >= needed and (kind == "cuda" or hours <= _LAPTOP_HOURS):
        return
    found = f"its {kind} device has {memory:.0f} GB" if memory else "it has no GPU"
    names = " with ".join(model.name for model in largest)
    raise UserError(
        f"This machine is not fit for the study, so nothing was downloaded: {names} needs a GPU of {needed:.0f} GB, "
        f"the work may take {hours:.1f} GPU-hours, and {found}. To try care-eval, run `make demo` or a small model "
        "such as roberta-base. On a cluster, add `--profile slurm`. To run here all the same, set "
        "resources.allow_cpu in config.yaml, or give `care-eval run` --allow_cpu."
    )


def _stored_gb(models: list[ModelSpec]) -> float:
    return sum(model.memory_gb or 0 for model in models)


def _out_of_reach(jobs: Jobs, models: list[ModelSpec], corpora: set[Corpus]) -> Iterator[str]:
    wanted = {(str(model.source), model.revision, "model") for model in models}
    for corpus in (corpus for corpus in corpora if corpus.data is None and corpus.info.files):
        revision = Pin(jobs.layout.store, corpus.info.source, corpus.revision).revision
        try:
            snapshot(corpus.info.source, revision, [corpus.info.files], kind="dataset", offline=True)
        except UserError:
            wanted.add((corpus.info.source, revision, "dataset"))
    for source, revision, kind in sorted(wanted, key=str):
        try:
            if kind == "model":
                require_runnable(source, revision)
            require_access(source, revision, kind)
        except UserError as error:
            yield str(error)
            # A hub that stays busy would be waited for again with each of the others.
            if isinstance(error, SetupError):
                return


def _lack_of_disk(models: list[ModelSpec]) -> Iterator[str]:
    if needed := _stored_gb(models):
        folder, free = cache_space()
        if needed > free:
            yield f"The models need {needed:.0f} GB, but {folder} has {free:.0f} GB free. Set HF_HOME to a larger disk."
