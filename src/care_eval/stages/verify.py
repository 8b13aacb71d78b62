"""Checking an archive: its checksums, its scores against its samples, and its tables against its scores."""

import math
import re
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
from pydantic import ValidationError

from care_eval.errors import UserError
from care_eval.stages.archive import CHECKSUMS, CONTENTS
from care_eval.stages.cell_scores import CellScorer
from care_eval.stages.draw import draw_figure
from care_eval.stages.record import read_record
from care_eval.stages.score import generated_for
from care_eval.stages.scorers import Scorers
from care_eval.stages.summarize import summarize
from care_eval.stages.tabulate import derive_table, gather_cells
from care_eval.stages.traces import write_figure_data
from care_eval.store.files import DamagedFile, read_json, read_table
from care_eval.store.manifests import read_manifest
from care_eval.study.fingerprints import sha256
from care_eval.study.jobs import TABLE_SUFFIXES
from care_eval.study.keys import STAGE_VERSIONS
from care_eval.study.layout import PACKAGE, Layout, stays_inside
from care_eval.study.plan import StudyRecord
from care_eval.study.products import FIGURE_DATA, PRODUCTS
from care_eval.study.specs import ScoreShard

_MAX_FILES, _MAX_BYTES = 10**6, 200 * 10**9
_TOLERANCE = 1e-6
# On another processor k-means can settle elsewhere, which moves MAUVE about as much as another seed does.
_MAUVE_TOLERANCE, _MAUVE_SPREADS = 0.02, 3


@dataclass
class Findings:
    passed: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def verify_archive(file: Path, folder: Path, progress: Callable[[float], None] = lambda share: None) -> Findings:
    """Unpacks into the empty `folder`, and leaves the rebuilt tables and figures there. Runs none of its code."""
    findings = Findings()
    _check_sums(folder, _unpack(file, folder), findings)
    if findings.faults:
        return findings
    layout = Layout(folder)
    try:
        contents = read_json(folder / CONTENTS)
        record = _record_path(folder, contents["record"])
        study = read_record(record)
        if not {*study.tables, *study.figures} <= {product.name for product in PRODUCTS}:
            raise UserError(f"{file} has tables or figures that this care-eval does not know. Upgrade.")
        same_methods = contents["stage_versions"] == STAGE_VERSIONS
        if same_methods:
            _check_scores(layout, study, findings, progress)
        else:
            findings.remarks.append(
                "The scores were made by another method than this release's: check them with code/."
            )
        if not findings.faults:
            _rebuild(layout, record, study, findings, same_code=_same_code(folder))
    except DamagedFile as error:
        findings.faults.append(f"{error.path.relative_to(folder)} is missing or was changed: {error.cause}")
    except (KeyError, TypeError, ValidationError) as error:
        findings.faults.append(f"The archive's records are malformed: {type(error).__name__}: {str(error)[:200]}")
    return findings


def _same_code(folder: Path) -> bool:
    """Whether the archive was made by the code that is now running."""
    pairs = ((file, folder / "code" / "care_eval" / file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py"))
    return all(archived.is_file() and archived.read_bytes() == own.read_bytes() for own, archived in pairs)


def _record_path(folder: Path, name: str) -> Path:
    if not stays_inside(name):
        raise UserError(f"The archive names {name!r}, which lies outside it. Do not use it.")
    return folder / name


def _unpack(file: Path, folder: Path) -> list[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            names = [member.filename for member in members]
            if CONTENTS not in names or CHECKSUMS not in names:
                raise UserError(f"{file} is no care-eval archive: it lacks {CONTENTS} or {CHECKSUMS}.")
            for name in names:
                _record_path(folder, name)
            size = sum(member.file_size for member in members)
            if len(names) > _MAX_FILES or size > min(_MAX_BYTES, shutil.disk_usage(folder).free):
                raise UserError(
                    f"{file} unpacks to {len(names)} files and {size / 1e9:.1f} GB, which is too much here."
                )
            archive.extractall(folder, members)
            return names
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise UserError(f"Cannot unpack {file}: {error}. Get it anew.") from None


def _check_sums(folder: Path, names: list[str], findings: Findings) -> None:
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    present = set(names) - {CHECKSUMS}
    findings.faults += [f"{name} is missing" for name in sorted(listed.keys() - present)]
    findings.faults += [f"{name} has no checksum" for name in sorted(present - listed.keys())]
    findings.faults += [f"{name} is in the archive twice" for name, n in Counter(names).items() if n > 1]
    changed = [name for name in sorted(present & listed.keys()) if sha256(folder / name) != listed[name]]
    findings.faults += [f"{name} does not match its checksum" for name in changed]
    if not findings.faults:
        findings.passed.append(f"All {len(present)} files match their checksums.")


class _StoredReadings(Scorers):
    """An archive must not make its reader load a model, run code or call a server."""

    def _refuse(self) -> NoReturn:
        raise LookupError("its texts are not the ones whose readings are stored")

    evaluator = _network_featurizer = _execute = _check_grammar = property(_refuse)


def _check_scores(layout: Layout, study: StudyRecord, findings: Findings, progress: Callable[[float], None]) -> None:
    store, checked, faults = layout.store, 0, len(findings.faults)
    for number, stem in enumerate(study.score_shards):
        files, details = read_manifest(store.manifest("score", stem), store)
        shard = ScoreShard.model_validate_json(details["shard"])
        cells, budgets = generated_for(shard, store)
        if (len(cells), budgets) != (details["cells"], details.get("budgets", [])):
            raise DamagedFile(store.manifest("score", stem), "it lists other cells than were generated")
        scorer = CellScorer(shard, store, _StoredReadings(shard.scoring.evaluator, shard.scoring.featurizer, store))
        for place, (cell, file) in enumerate(zip(cells, files, strict=False), start=1):
            samples, provenance = read_table(store.samples(cell))
            try:
                row = scorer.row(cell, samples, provenance["runtimes"])
                _compare_scores(cell.stem, read_table(file)[0].to_pylist()[0], row, findings)
            except (LookupError, UserError) as error:
                findings.faults.append(f"{cell.stem}: {error}")
            progress((number + place / len(cells)) / len(study.score_shards))
        checked += len(cells)
    if len(findings.faults) == faults:
        findings.passed.append(f"The scores of all {checked} cells follow from their samples and stored readings.")


def _compare_scores(cell: str, stored: dict[str, Any], computed: dict[str, Any], findings: Findings) -> None:
    leeway = max(_MAUVE_TOLERANCE, _MAUVE_SPREADS * (computed["mauve_sd"] or 0))
    for column in (column for column in stored if column in computed and column != "notes"):
        ours, theirs = computed[column], stored[column]
        numbers = isinstance(ours, float) and isinstance(theirs, float)
        if not _agree(ours, theirs):
            near = numbers and column.startswith("mauve") and abs(ours - theirs) <= leeway
            said = f"{cell}: {column} is {theirs} in the archive, but its samples give {ours}"
            (findings.remarks if near else findings.faults).append(said + ", within the noise of k-means" * near)


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    numbers = isinstance(ours, float) and isinstance(theirs, float)
    return math.isclose(ours, theirs, rel_tol=_TOLERANCE, abs_tol=1e-12) if numbers else bool(ours == theirs)


def _rebuild(layout: Layout, record: Path, study: StudyRecord, findings: Findings, same_code: bool) -> None:
    name, faults = study.name, len(findings.faults)
    tables = {table: read_table(layout.table(name, table))[0].to_pandas() for table in study.tables}
    texts = [layout.table(name, table, suffix) for table in study.tables for suffix in TABLE_SUFFIXES[1:]]
    texts.append(layout.summary(name))
    texts += [layout.figure_data(name, FIGURE_DATA[figure]) for figure in study.figures if figure in FIGURE_DATA]
    figures = [layout.figure(name, figure) for figure in study.figures]
    archived = {path: path.read_bytes() for path in texts + figures if path.exists()}
    absent = (path.relative_to(layout.results(name)) for path in texts + figures if path not in archived)
    findings.faults += [f"{path} is missing" for path in absent]

    gather_cells(layout, record)
    for table in (table for table in study.tables if table != "cells"):
        derive_table(layout, record, table)
    for figure in study.figures:
        draw_figure(layout, record, figure)
        if figure in FIGURE_DATA:
            write_figure_data(layout, record, FIGURE_DATA[figure])
    summarize(layout, record)

    for table, before in tables.items():
        rebuilt = read_table(layout.table(name, table))[0].to_pandas()
        # A later release may add rows at the end.
        rebuilt = rebuilt if same_code else rebuilt.head(len(before))
        findings.faults += [
            f"The table {table} does not follow from the scores in {c}" for c in _differing(before, rebuilt)
        ]
    changed = [path for path, content in archived.items() if path.read_bytes() != content]
    for path in changed:
        # Another release may word a table otherwise, and another matplotlib draws other bytes.
        producer = _producer(archived[path])
        serious = same_code and (not producer or producer == _producer(path.read_bytes()))
        said = f"{path.relative_to(layout.results(name))} differs from the one rebuilt from the scores"
        (findings.faults if serious else findings.remarks).append(
            said + ", but so does the code that made it" * (not serious)
        )
    if len(findings.faults) == faults:
        same = sum(path not in changed for path in figures)
        findings.passed.append(f"All {len(tables)} tables were rebuilt with the same values.")
        findings.passed.append(f"All {len(figures)} figures were drawn again, {same} of them to the byte.")


def _producer(pdf: bytes) -> list[bytes]:
    return re.findall(rb"/Producer \(([^)]*)\)", pdf)


def _differing(archived: pd.DataFrame, rebuilt: pd.DataFrame) -> Iterator[str]:
    """A later release may add columns, so only the archive's are compared."""
    for column in (column for column in archived if column != "notes"):
        try:
            pd.testing.assert_series_equal(archived[column], rebuilt[column], rtol=_TOLERANCE, check_dtype=False)
        except (AssertionError, KeyError):
            yield column
