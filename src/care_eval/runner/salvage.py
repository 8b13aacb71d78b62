"""Going on without the jobs that failed outright, so that a study's other cells are still scored and tabulated."""

from collections.abc import Mapping

from care_eval.planning.jobs import Jobs
from care_eval.stages.failures import Failures
from care_eval.stages.listings import generated_for, list_samples, list_scores
from care_eval.stages.score.shard import current_score
from care_eval.store.files import read_json


def give_up(jobs: Jobs, generating: Mapping[str, str], scoring: Mapping[str, str]) -> None:
    """Writes these jobs' manifests from what the store holds. Both map a stem to the cause for its other cells."""
    store = jobs.layout.store
    for stem, cause in generating.items():
        job = jobs.shards[stem]
        list_samples(store, job, store.manifest("generate", stem), job.prompts.samples, Failures(otherwise=cause), {})
    for stem, cause in scoring.items():
        shard = jobs.score_shards[stem]
        made = {cell.key: current_score(store, cell, shard.scoring) for cell in generated_for(shard, store)[0]}
        scored = {key: provenance for key, provenance in made.items() if provenance is not None}
        list_scores(store, shard, store.manifest("score", stem), scored, Failures(otherwise=cause), {})


def has_results(jobs: Jobs, study: str) -> bool:
    """Whether any cell is scored, or is waiting to be."""
    store = jobs.layout.store
    for job in jobs.plan(study).score_shards:
        if (manifest := store.manifest("score", job.stem)).exists():
            if read_json(manifest)["cells"]:
                return True
        elif any(
            path.exists() and read_json(path)["files"] for path in (store.manifest("generate", s) for s in job.shards)
        ):
            return True
    return False
