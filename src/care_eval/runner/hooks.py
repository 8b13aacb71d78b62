"""What becomes of a folder's files before a run's first job, and after its last."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from care_eval.events import announce
from care_eval.planning.jobs import Jobs
from care_eval.stages.failures import Failures
from care_eval.stages.job import files_of_log, is_log
from care_eval.stages.listings import generated_for, list_samples, list_scores
from care_eval.stages.record import product_files, record_in, snapshots
from care_eval.stages.score import current_score
from care_eval.store.files import is_stamped, read_json
from care_eval.store.ownership import Ledger, keep_unless
from care_eval.study.layout import Layout


def clear_the_way(manifests: Iterable[Path], logs: Iterable[Path]) -> None:
    """Snakemake deletes these before their jobs start, whoever wrote them."""
    for manifest in manifests:
        keep_unless(is_stamped, manifest)
    for log in logs:
        for file in files_of_log(log):
            keep_unless(is_log, file)


def retire_products(layout: Layout, study: str) -> None:
    """Remove the tables and figures that only an earlier grid had, once the new one has its cells table."""
    ledger, record = Ledger.of_study(layout, study), record_in(layout.stored_record(study))
    if record is None or ledger.is_outdated(layout.table(study, "cells")):
        return
    for file in sorted({*product_files(layout, study)} - {*product_files(layout, study, record)}):
        if ledger.is_outdated(file):
            ledger.remove(file)


def outdated_among(layout: Layout, study: str, files: Iterable[Path]) -> list[Path]:
    ledger = Ledger.of_study(layout, study)
    return [file for file in files if file.exists() and ledger.is_outdated(file)]


def mention_outdated(layout: Layout, study: str) -> None:
    """So that no file of the study before passes for this one's."""
    if left := outdated_among(layout, study, product_files(layout, study)):
        announce(f"{len(left)} files of tables and figures, such as {left[0]}, are outdated until a whole run succeeds")
    if left := outdated_among(layout, study, snapshots(layout, study)):
        names = ", ".join(file.relative_to(layout.results(study)).as_posix() for file in left)
        announce(f"These snapshots still show the study as it was, until you ask for new ones: {names}")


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
