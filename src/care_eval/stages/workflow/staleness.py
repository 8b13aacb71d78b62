"""Files that exist, and must be made again all the same. Snakemake would see only their names and times."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from care_eval.stages.record import product_files, read_record
from care_eval.store.files import DamagedFile, read_json, write_json
from care_eval.store.manifests import check_manifest
from care_eval.study.declarations.metric import added_metrics
from care_eval.study.fingerprints import fingerprint
from care_eval.study.layout import Layout
from care_eval.study.planning.jobs import Jobs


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
    if record.exists() and not _holds(record, planned.key):
        yield Stale(record, record)
    sealed = _checksums(layout, study)
    for file in filter(Path.exists, product_files(layout, study)):
        if sealed.get(_name(file)) != fingerprint(file):
            yield Stale(file, file if _name(file) in sealed else None)


def stands_alone(jobs: Jobs, study: str) -> bool:
    """Whether the cells table is this very study's, and the store has none of the scores behind it."""
    files = jobs.layout.record(study, jobs.plan(study).record.key), jobs.layout.table(study, "cells")
    return all(map(Path.exists, files)) and not any(Path(file).exists() for file in jobs.targets(study, "score"))


def seal(layout: Layout, study: str, built: Iterable[Path]) -> None:
    """Record the checksums of the tables and figures that were just `built`, and forget those that are gone."""
    present = list(filter(Path.exists, product_files(layout, study)))
    fresh, before = set(built), _checksums(layout, study)
    kept = {_name(file): before[_name(file)] for file in present if _name(file) in before}
    checksums = kept | {_name(file): fingerprint(file) for file in present if file in fresh}
    if checksums != before:
        write_json(layout.checksums(study), {"files": dict(sorted(checksums.items()))})


def _name(file: Path) -> str:
    """A table and a figure of one name have captions of one name."""
    return f"{file.parent.name}/{file.name}" if file.name.endswith(".caption.tex") else file.name


def _checksums(layout: Layout, study: str) -> dict[str, str]:
    with suppress(DamagedFile, KeyError, TypeError, ValueError):
        return dict(read_json(layout.checksums(study))["files"])
    return {}


def _holds(record: Path, key: str) -> bool:
    with suppress(KeyError, ValueError):
        return read_record(record).key == key
    return False
