"""Checking an archive or a submission: its checksums, its scores against its samples, and what rests on the scores."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from care_eval.errors import UserError
from care_eval.planning.jobs import TABLE_SUFFIXES
from care_eval.planning.products import PRODUCTS, find_product
from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import ScoredShard, scored_shards
from care_eval.stages.record import product_files, read_record
from care_eval.stages.report.draw import draw_figure, write_figure_data
from care_eval.stages.report.inputs import read_cells
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table, gather_cells, save_table
from care_eval.store.files import read_json, read_table, write_json
from care_eval.store.format1 import restated
from care_eval.store.ownership import Ledger
from care_eval.store.zips import unpack_zip
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.fingerprints import sha256
from care_eval.study.keys import STAGE_VERSIONS
from care_eval.study.layout import PACKAGE, Layout, caption_files, stays_inside
from care_eval.verify.anonymity import Anonymiser
from care_eval.verify.archive import CHECKSUMS, CONTENTS
from care_eval.verify.bundle import Claims, claims_of
from care_eval.verify.rerun import rerun_part
from care_eval.verify.rerun_sources import Lacking, RerunOptions, lacking_for_rerun
from care_eval.verify.score_checks import Findings, Progress, check_passes, check_scores
from care_eval.verify.submissions.document import Estimate, Submission, read_submission
from care_eval.verify.submissions.entries import CELLS, EvidenceFolder, Receipt, Receipts, Tier
from care_eval.verify.submissions.results import differences, differing_columns, untrue_claims

# How far other buckets may move a standard error, as a share of it, and a joint gap, in standard errors.
_KMEANS_SHARE, _KMEANS_ERRORS = 0.4, 2


def verify_archive(file: Path, folder: Path, progress: Progress, rerun: RerunOptions | None) -> Findings:
    """Unpacks into the empty `folder`, and leaves the rebuilt tables and figures there. Runs none of its code."""
    findings = Findings()
    check_sums(folder, unpack_zip(file, folder, required=(CONTENTS, CHECKSUMS)), findings)
    if findings.faults:
        findings.skip("The scores, tables and figures, since the checksums do not hold.")
        return findings
    layout, shards = Layout(folder), []
    with findings.reading(folder):
        contents = read_json(folder / CONTENTS)
        if not stays_inside(contents["record"]):
            raise UserError(f"The archive names {contents['record']!r}, which lies outside it. Do not use it.")
        record = folder / contents["record"]
        study = read_record(record)
        if not {*study.tables, *study.figures} <= {product.name for product in PRODUCTS}:
            raise UserError(f"{file} has tables or figures that this care-eval does not know. Upgrade.")
        if contents["stage_versions"] == STAGE_VERSIONS:
            shards = scored_shards(layout.store, study)
            lacking = lacking_for_rerun(layout.store, shards, rerun or RerunOptions())
            if lacking and rerun:
                raise Lacking(lacking)
            findings.remark(*(f"For --rerun: {each}" for each in lacking))
            check_scores(layout.store, shards, findings, progress, "archive")
            check_passes(layout.store, shards, findings)
        else:
            findings.skip("The scores, which another method than this release's made: check them with code/.")
        if findings.faults:
            findings.skip("The tables and figures, which were not rebuilt, since their scores are at fault.")
        else:
            _check_products(layout, record, study, findings, _same_code(folder), contents.get("tables_version", 1))
    if rerun is not None:
        _rerun_if_sound(folder, shards, rerun, findings, progress)
    return findings


def _rerun_if_sound(
    folder: Path, shards: list[ScoredShard], options: RerunOptions, findings: Findings, progress: Progress
) -> Receipt | None:
    if findings.faults or not shards:
        findings.skip("The rerun, which needs the checks before it to pass.")
    else:
        with findings.reading(folder):
            return rerun_part(Layout(folder).store, shards, options, findings, progress)
    return None


def _same_code(folder: Path) -> bool:
    """Whether the archive was made by the code that is now running."""
    pairs = ((file, folder / "code" / "care_eval" / file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py"))
    return all(archived.is_file() and archived.read_bytes() == own.read_bytes() for own, archived in pairs)


def check_sums(folder: Path, names: list[str], findings: Findings) -> None:
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    present = set(names) - {CHECKSUMS}
    with findings.checking(f"All {len(present)} files match their checksums."):
        findings.faults += [f"{name} is missing" for name in sorted(listed.keys() - present)]
        findings.faults += [f"{name} has no checksum" for name in sorted(present - listed.keys())]
        findings.faults += [f"{name} is in the archive twice" for name, n in Counter(names).items() if n > 1]
        changed = [name for name in sorted(present & listed.keys()) if sha256(folder / name) != listed[name]]
        findings.faults += [f"{name} does not match its checksum" for name in changed]


def _check_products(
    layout: Layout, record: Path, study: StudyRecord, findings: Findings, same_code: bool, version: int
) -> None:
    """Builds every table and figure again in the place of the archived one, and compares the two."""
    name = study.name
    tables = {table: _frame(layout.table(name, table)) for table in study.tables}
    data = [file for figure in study.figures if (file := find_product("figure", figure).data_file)]
    figures = [layout.figure(name, figure) for figure in study.figures]
    files = [layout.table(name, table, suffix) for table in study.tables for suffix in TABLE_SUFFIXES[1:]]
    files += [layout.summary(name), *(layout.figure_data(name, file) for file in data), *figures]
    # An archive of an earlier release has no captions, so these are not missed.
    archived = {path: path.read_bytes() for path in [*files, *caption_files(files)] if path.exists()}
    findings.faults += [
        f"{path.relative_to(layout.results(name))} is missing" for path in files if path not in archived
    ]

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
        rebuilt = _frame(layout.table(name, table))
        if version == 1 and (earlier := restated(table, before.columns)):
            before = before.drop(columns=earlier)
            findings.skip("The standard errors of means in its tables, which that release took over seeds.")
        if not same_code:
            before = before.drop(columns="sentence", errors="ignore")
        # A later release may reword its sentences, and add rows at the end.
        for column in differing_columns(before, rebuilt if same_code else rebuilt.head(len(before))):
            findings.faults.append(f"The table {table} does not follow from the scores in {column}")
    changed = [path for path, content in archived.items() if path.read_bytes() != content]
    for path in changed:
        said = f"{path.relative_to(layout.results(name))} differs from the one rebuilt from the scores"
        # Another release may word a table otherwise, and another matplotlib draws other bytes.
        if same_code and _producer(archived[path]) in ([], _producer(path.read_bytes())):
            findings.faults.append(said)
        else:
            findings.remark(f"{said}, but so does the code that made it")
    if not findings.faults:
        same = sum(path not in changed for path in figures)
        findings.passed.append(f"All {len(tables)} tables were rebuilt with the same values.")
        findings.passed.append(f"All {len(figures)} figures were drawn again, {same} of them to the byte.")


def _frame(table: Path) -> pd.DataFrame:
    frame: pd.DataFrame = read_table(table)[0].to_pandas()
    return frame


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
    rebuilt = _frame(layout.table(study.name, BY_DOCUMENT))
    differing = set(differing_columns(archived, rebuilt))
    if differing and differing <= {"mauve_se", "mauve_joint_gap"} and len(archived) == len(rebuilt):
        se = rebuilt["mauve_se"]
        reach = {"mauve_se": _KMEANS_SHARE * se, "mauve_joint_gap": _KMEANS_ERRORS * se}
        if all(np.allclose(archived[c], rebuilt[c], 0, reach[c].fillna(0), equal_nan=True) for c in differing):
            findings.remark("MAUVE's errors by document differ, within the noise of k-means.")
            save_table(layout, study.name, study.settings, BY_DOCUMENT, archived, read_cells(layout, study))


def _producer(pdf: bytes) -> list[bytes]:
    return re.findall(rb"/Producer \(([^)]*)\)", pdf)


def verify_submission(
    file: Path, receipts: Receipts, progress: Progress, rerun: RerunOptions | None, inexact: bool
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
        findings.skip("The samples, scores and results, since the checksums do not hold.")
        return findings, None

    with tempfile.TemporaryDirectory() as scratch:
        folder, store, shards = Path(scratch), Layout(Path(scratch)).store, []
        _copy(evidence, list(submission.evidence.files), folder)
        with findings.reading(folder):
            study = read_record(folder / submission.evidence.record)
            shards = scored_shards(store, study)
            check_scores(store, shards, findings, progress, "submission", exact=not inexact)
            if (uncounted := check_passes(store, shards, findings)) and rerun is None:
                names = ", ".join(sorted({cell.strategy.text for cell in uncounted}))
                findings.skip(f"The NFE of {names}, which only --rerun can count.")
            claims = claims_of(store, study, submission.declared)
            with findings.checking(f"All {len(submission.results)} results and the badges follow from the scores."):
                findings.faults += _untrue(submission, claims, _frame(folder / CELLS), inexact)
            findings.remark(*map(str, claims.contradictions))
        if rerun is not None:
            was_sound = not findings.faults
            if receipt := _rerun_if_sound(folder, shards, rerun, findings, progress):
                receipts.issue(submission, receipt)
            elif was_sound and findings.faults:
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


def _is_kmeans_noise(metric: str, stated: Estimate, derived: Estimate) -> bool:
    if metric != "mauve" or not stated.unit == derived.unit == "document":
        return False
    theirs, ours = (np.array([each.mean, each.se, each.ci_low, each.ci_high], float) for each in (stated, derived))
    from_mean = np.array([0, 0, ours[0], ours[0]])
    return np.allclose(theirs - from_mean, ours - from_mean, rtol=_KMEANS_SHARE, atol=0)


def _untrue(submission: Submission, claims: Claims, cells: pd.DataFrame, inexact: bool) -> Iterator[str]:
    excuse = _is_kmeans_noise if inexact else lambda *_: False
    yield from untrue_claims(submission, claims.cells, claims.errors, excuse)
    yield from differences("found", submission.found.model_dump(), claims.found.model_dump())
    stated, true = submission.contradictions, claims.contradictions
    if submission.format_version == 1:
        # Its release took markov-block for another model than markov-block.
        stated = tuple(each for each in stated if each in true or each.declared != "markov-block")
    yield from (f"It leaves out that {each}" for each in true if each not in stated)
    yield from (f"It lists a contradiction that the run does not show: {each}" for each in stated if each not in true)
    if columns := list(differing_columns(cells, claims.cells)):
        yield f"The table cells does not follow from the scores in {', '.join(columns):.300}"
