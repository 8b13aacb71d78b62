"""Files that exist, and must be made again all the same. Snakemake would see only their names and times."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from care_eval.planning.jobs import Jobs
from care_eval.stages.record import product_files, record_in, snapshots
from care_eval.store.files import DamagedFile
from care_eval.store.manifests import check_manifest
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.metric import added_metrics


class Stale(NamedTuple):
    file: Path
    #: The file at fault, if it is damage that the user should hear of.
    damaged: Path | None = None


def stale_files(jobs: Jobs, study: str, retry_failures: bool = True) -> Iterator[Stale]:
    """Changes no file, so a dry run can ask too."""
    layout, planned = jobs.layout, jobs.plan(study).record
    for manifest in filter(Path.exists, jobs.manifests_of(study)):
        try:
            details = check_manifest(manifest, layout.store)[1]
            lacking = added_metrics(beyond=details.get("metrics", ()))
            unscored = lacking and str(manifest) in jobs.targets(study, "score")
            if unscored or (details.get("failed") and retry_failures):
                yield Stale(manifest)
        except DamagedFile as error:
            yield Stale(manifest, error.path)
    record = layout.record(study, planned.key)
    if record.exists() and ((stored := record_in(record)) is None or stored.key != planned.key):
        yield Stale(record, record)
    ledger = Ledger.of_study(layout, study)
    products = product_files(layout, study, planned)
    for file in filter(Path.exists, [*products, *snapshots(layout, study)]):
        if not ledger.vouches_for(file):
            yield Stale(file, file if file in products and ledger.lists(file) else None)
        elif ledger.is_outdated(file):
            yield Stale(file)
    # An author may edit a part of the paper, which then stays so until its study changes.
    for file in layout.paper(study).glob("*"):
        if ledger.is_outdated(file) or not ledger.lists(file):
            yield Stale(file)


def stands_alone(jobs: Jobs, study: str) -> bool:
    """Whether the cells table is this very study's, and the store has none of the scores behind it."""
    files = jobs.layout.record(study, jobs.plan(study).record.key), jobs.layout.table(study, "cells")
    return all(map(Path.exists, files)) and not any(Path(file).exists() for file in jobs.targets(study, "score"))
