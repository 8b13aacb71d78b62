"""Checking a submission: its checksums, its scores against its samples, and all that it says against those."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from care_eval.errors import UserError
from care_eval.stages.listings import scored_shards
from care_eval.stages.record import read_record
from care_eval.store.files import read_table
from care_eval.study.cells import version_notes
from care_eval.study.keys import STAGE_VERSIONS
from care_eval.study.layout import Layout
from care_eval.verify.claims import Claims, claims_of
from care_eval.verify.rerun import rerun_part
from care_eval.verify.rerun_sources import RerunOptions
from care_eval.verify.score_checks import Findings, Progress, check_passes, check_scores
from care_eval.verify.submissions.document import Submission, read_submission
from care_eval.verify.submissions.entries import CELLS, EvidenceFolder, Receipts, Tier
from care_eval.verify.submissions.results import differences, differing_columns, untrue_claims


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
