"""Checking an archive: its checksums, its scores against its samples, and its tables against its scores."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import left_out_note
from care_eval.errors import UserError
from care_eval.planning.jobs import TABLE_SUFFIXES
from care_eval.planning.products import PRODUCTS, find_product
from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import scored_shards
from care_eval.stages.record import product_files, read_record
from care_eval.stages.report.draw import draw_figure, write_figure_data
from care_eval.stages.report.inputs import read_cells
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table, gather_cells, save_table
from care_eval.store.files import read_json, read_table, write_json
from care_eval.store.ownership import Ledger
from care_eval.store.zips import unpack_zip
from care_eval.study.cells import version_notes
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.fingerprints import sha256
from care_eval.study.keys import STAGE_VERSIONS
from care_eval.study.layout import PACKAGE, Layout, caption_files, stays_inside
from care_eval.verify.anonymity import Anonymiser
from care_eval.verify.archive import CHECKSUMS, CONTENTS
from care_eval.verify.bundle import Claims, claims_of
from care_eval.verify.rerun import rerun_part
from care_eval.verify.rerun_sources import RerunOptions, lacking_for_rerun
from care_eval.verify.score_checks import Findings, Progress, check_passes, check_scores
from care_eval.verify.submissions.document import Submission, read_submission
from care_eval.verify.submissions.entries import CELLS, EvidenceFolder, Receipts, Tier
from care_eval.verify.submissions.results import differences, differing_columns, untrue_claims

# How far other buckets may move a standard error, as a share of it, and a joint gap, in standard errors.
_KMEANS_SHARE, _KMEANS_ERRORS = 0.4, 2


def verify_archive(
    file: Path, folder: Path, progress: Progress = lambda share: None, rerun: RerunOptions | None = None
) -> Findings:
    """Unpacks into the empty `folder`, and leaves the rebuilt tables and figures there. Runs none of its code."""
    findings = Findings()
    _check_sums(folder, unpack_zip(file, folder, required=(CONTENTS, CHECKSUMS)), findings)
    if findings.faults:
        findings.skipped.append("The scores, tables and figures, since the checksums do not hold.")
        return findings
    layout, shards = Layout(folder), []
    with findings.reading(folder):
        contents = read_json(folder / CONTENTS)
        record = _record_path(folder, contents["record"])
        study = read_record(record)
        if not {*study.tables, *study.figures} <= {product.name for product in PRODUCTS}:
            raise UserError(f"{file} has tables or figures that this care-eval does not know. Upgrade.")
        if contents["stage_versions"] == STAGE_VERSIONS:
            shards = scored_shards(layout.store, study)
            lacking = lacking_for_rerun(layout.store, shards, rerun or RerunOptions(seed=0))
            if lacking and rerun:
                raise UserError(" ".join(lacking))
            findings.remarks += [f"For --rerun: {each}" for each in lacking]
            findings.remarks += version_notes(cell for scored in shards for cell in scored.cells)
            check_scores(layout.store, shards, findings, progress, "archive")
            check_passes(layout.store, shards, findings)
        else:
            findings.skipped.append("The scores, which another method than this release's made: check them with code/.")
        if findings.faults:
            findings.skipped.append("The tables and figures, which were not rebuilt, since their scores are at fault.")
        else:
            _rebuild(layout, record, study, findings, same_code=_same_code(folder))
    if rerun is not None and (findings.faults or not shards):
        findings.skipped.append("The rerun, which needs the checks before it to pass.")
    elif rerun is not None:
        with findings.reading(folder):
            rerun_part(layout.store, shards, rerun, findings, progress)
    return findings


def _same_code(folder: Path) -> bool:
    """Whether the archive was made by the code that is now running."""
    pairs = ((file, folder / "code" / "care_eval" / file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py"))
    return all(archived.is_file() and archived.read_bytes() == own.read_bytes() for own, archived in pairs)


def _record_path(folder: Path, name: str) -> Path:
    if not stays_inside(name):
        raise UserError(f"The archive names {name!r}, which lies outside it. Do not use it.")
    return folder / name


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


def _rebuild(layout: Layout, record: Path, study: StudyRecord, findings: Findings, same_code: bool) -> None:
    name, faults = study.name, len(findings.faults)
    tables = {table: read_table(layout.table(name, table))[0].to_pandas() for table in study.tables}
    texts = [layout.table(name, table, suffix) for table in study.tables for suffix in TABLE_SUFFIXES[1:]]
    texts.append(layout.summary(name))
    data = [file for figure in study.figures if (file := find_product("figure", figure).data_file)]
    texts += [layout.figure_data(name, file) for file in data]
    figures = [layout.figure(name, figure) for figure in study.figures]
    archived = {path: path.read_bytes() for path in texts + figures if path.exists()}
    absent = (path.relative_to(layout.results(name)) for path in texts + figures if path not in archived)
    findings.faults += [f"{path} is missing" for path in absent]
    # An archive of an earlier release has no captions.
    archived |= {path: path.read_bytes() for path in caption_files(texts + figures) if path.exists()}

    Ledger.of_study(layout, name).adopt(filter(Path.exists, product_files(layout, name, study)))
    _restore_paths_as_labels(record, study, tables["cells"])
    gather_cells(layout, record)
    for table in (table for table in study.tables if table != "cells"):
        derive_table(layout, record, table)
        if table == BY_DOCUMENT:
            _allow_for_kmeans(layout, study, tables[table], findings)
    for figure in study.figures:
        draw_figure(layout, record, figure)
    for file in data:
        write_figure_data(layout, record, file)
    summarize(layout, record)

    for table, before in tables.items():
        rebuilt = read_table(layout.table(name, table))[0].to_pandas()
        # A later release may add rows at the end.
        rebuilt = rebuilt if same_code else rebuilt.head(len(before))
        findings.faults += [
            f"The table {table} does not follow from the scores in {c}" for c in differing_columns(before, rebuilt)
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


def _restore_paths_as_labels(record: Path, study: StudyRecord, cells: pd.DataFrame) -> None:
    """Earlier releases told things of one name apart by their paths, which they cut down in the record alone."""
    restored = {}
    for field, column in (("labels", "model"), ("corpora", "corpus")):
        shown = dict(zip(cells["setup"], cells[column], strict=True))
        restored[field] = {
            setup: shown[setup] if setup in shown and Anonymiser().value(shown[setup]) == label else label
            for setup, label in getattr(study, field).items()
        }
    if restored != {"labels": study.labels, "corpora": study.corpora}:
        write_json(record, {"study": study.model_dump(mode="json") | restored})


def _allow_for_kmeans(layout: Layout, study: StudyRecord, archived: pd.DataFrame, findings: Findings) -> None:
    """On another processor k-means can settle elsewhere. The other tables then take the archive's errors."""
    rebuilt = read_table(layout.table(study.name, BY_DOCUMENT))[0].to_pandas()
    differing = set(differing_columns(archived, rebuilt))
    if differing and differing <= {"mauve_se", "mauve_joint_gap"} and len(archived) == len(rebuilt):
        se = rebuilt["mauve_se"]
        reach = {"mauve_se": _KMEANS_SHARE * se, "mauve_joint_gap": _KMEANS_ERRORS * se}
        if all(np.allclose(archived[c], rebuilt[c], 0, reach[c].fillna(0), equal_nan=True) for c in differing):
            findings.remarks.append("MAUVE's errors by document differ, within the noise of k-means.")
            remark = left_out_note(read_cells(layout, study))
            save_table(layout, study.name, study.settings, BY_DOCUMENT, archived, remark=remark)


def _producer(pdf: bytes) -> list[bytes]:
    return re.findall(rb"/Producer \(([^)]*)\)", pdf)


def verify_submission(
    file: Path,
    receipts: Receipts,
    progress: Progress = lambda share: None,
    rerun: RerunOptions | None = None,
    inexact: bool = False,
) -> tuple[Findings, Tier | None]:
    """Works on a copy, so nothing in the submission changes. A full rerun that agrees leaves a receipt."""
    receipts.require_apart_from(file.parent)
    submission, findings = read_submission(file), Findings()
    evidence = EvidenceFolder(file, submission.evidence)
    if submission.evidence.stage_versions != STAGE_VERSIONS:
        made_by = ", ".join(submission.found.libraries.get("care-eval", ())) or "that wrote it"
        raise UserError(f"{file} was made by other methods than this release's. Check it with care-eval {made_by:.80}.")
    with findings.checking(f"All {len(submission.evidence.files)} files match their checksums."):
        findings.faults += evidence.faults()
    if findings.faults:
        findings.skipped.append("The samples, scores and results, since the checksums do not hold.")
        return findings, None

    with tempfile.TemporaryDirectory() as scratch:
        layout, shards = Layout(Path(scratch)), []
        _copy(evidence, list(submission.evidence.files), Path(scratch))
        with findings.reading(Path(scratch)):
            study = read_record(Path(scratch, submission.evidence.record))
            shards = scored_shards(layout.store, study)
            findings.remarks += version_notes(cell for scored in shards for cell in scored.cells)
            check_scores(layout.store, shards, findings, progress, "submission", exact=not inexact)
            if (uncounted := check_passes(layout.store, shards, findings)) and rerun is None:
                names = ", ".join(sorted({cell.strategy.text for cell in uncounted}))
                findings.skipped.append(f"The NFE of {names}, which only --rerun can count.")
            claims = claims_of(layout.store, study, submission.declared)
            with findings.checking(f"All {len(claims.results)} results and the badges follow from the scores."):
                findings.faults += _untrue(submission, claims, read_table(Path(scratch, CELLS))[0].to_pandas())
            findings.remarks += map(str, claims.contradictions)
        if rerun is not None and findings.faults:
            findings.skipped.append("The rerun, which needs the checks before it to pass.")
        elif rerun is not None:
            with findings.reading(Path(scratch)):
                if (receipt := rerun_part(layout.store, shards, rerun, findings, progress)) is not None:
                    receipts.issue(submission, receipt)
            if findings.faults:
                receipts.withdraw(submission)
    if findings.faults:
        return findings, None
    return findings, "self-evaluated" if receipts.find(submission) is None else "verified"


def _copy(evidence: EvidenceFolder, names: list[str], folder: Path) -> None:
    if (size := sum(evidence.path(name).stat().st_size for name in names)) > shutil.disk_usage(folder).free:
        raise UserError(f"The evidence takes {size / 1e9:.1f} GB, more than {folder.parent} has free. Set TMPDIR.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(evidence.path(name), folder / name)


def _untrue(submission: Submission, claims: Claims, cells: pd.DataFrame) -> Iterator[str]:
    yield from untrue_claims(submission, claims.results, claims.badges)
    yield from differences("found", submission.found.model_dump(), claims.found.model_dump())
    stated, true = submission.contradictions, claims.contradictions
    yield from (f"It leaves out that {each}" for each in true if each not in stated)
    yield from (f"It lists a contradiction that the run does not show: {each}" for each in stated if each not in true)
    if columns := list(differing_columns(cells, claims.cells)):
        yield f"The table cells does not follow from the scores in {', '.join(columns):.300}"
