"""Checking an archive or a submission: its checksums, its scores against its samples, and what rests on the scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS
from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import ScoredShard, scored_shards
from care_eval.stages.record import read_record
from care_eval.store.files import read_json, read_table
from care_eval.store.zips import unpack_zip
from care_eval.study.keys import STAGE_VERSIONS
from care_eval.study.layout import Layout, StorePaths, stays_inside
from care_eval.verify.archive import CHECKSUMS, CONTENTS, checksum_faults
from care_eval.verify.bundle import Claims, claims_of
from care_eval.verify.findings import Findings, Progress
from care_eval.verify.rebuild import KMEANS_SHARE, check_products
from care_eval.verify.rerun import Rerun
from care_eval.verify.rerun_sources import RerunOptions, Sources
from care_eval.verify.score_checks import check_passes, check_scores
from care_eval.verify.submissions.document import Estimate, Submission, read_submission
from care_eval.verify.submissions.entries import CELLS, EvidenceFolder, Receipt, Receipts, Tier
from care_eval.verify.submissions.results import differences, differing_columns, untrue_claims


@dataclass
class _Check:
    """What archives and submissions share: a store in `folder`, which is checked and perhaps rerun."""

    folder: Path
    progress: Progress
    options: RerunOptions | None
    findings: Findings = field(default_factory=Findings)
    shards: list[ScoredShard] = field(default_factory=list)

    @property
    def store(self) -> StorePaths:
        return Layout(self.folder).store

    def checksums(self, count: int, faults: Iterable[str]) -> bool:
        with self.findings.checking(f"All {count} files match their checksums."):
            self.findings.faults += faults
        if self.findings.faults:
            self.findings.skip("The scores and all that rests on them, since the checksums do not hold.")
        return not self.findings.faults

    def scores(self, study: StudyRecord, whose: str, exact: bool) -> None:
        self.shards = scored_shards(self.store, study)
        # All that a rerun needs is named at once, before any slow check.
        lacking = Sources(self.store, self.options or RerunOptions()).lacking(self.shards)
        if lacking and self.options:
            raise UserError(" ".join(lacking))
        self.findings.remark(*(f"For --rerun: {each}" for each in lacking))
        check_scores(self.store, self.shards, self.findings, self.progress, whose, exact)
        if (uncounted := check_passes(self.store, self.shards, self.findings)) and self.options is None:
            names = ", ".join(sorted({cell.strategy.text for cell in uncounted}))
            self.findings.skip(f"The NFE of {names}, which only --rerun can count.")

    def rerun(self) -> Receipt | None:
        if self.options and (self.findings.faults or not self.shards):
            self.findings.skip("The rerun, which needs the checks before it to pass.")
        elif self.options:
            with self.findings.reading(self.folder), TemporaryDirectory() as scratch:
                return Rerun(self.store, Path(scratch), self.options, self.findings).of(self.shards, self.progress)
        return None


def verify_archive(file: Path, folder: Path, progress: Progress, rerun: RerunOptions | None) -> Findings:
    """Unpacks into the empty `folder`, and leaves the rebuilt tables and figures there. Runs none of its code."""
    check, names = _Check(folder, progress, rerun), unpack_zip(file, folder, required=(CONTENTS, CHECKSUMS))
    findings = check.findings
    if not check.checksums(len(set(names)) - 1, checksum_faults(folder, names)):
        return findings
    with findings.reading(folder):
        contents = read_json(folder / CONTENTS)
        if not stays_inside(contents["record"]):
            raise UserError(f"The archive names {contents['record']!r}, which lies outside it. Do not use it.")
        study = read_record(record := folder / contents["record"])
        if not {*study.tables, *study.figures} <= {product.name for product in PRODUCTS}:
            raise UserError(f"{file} has tables or figures that this care-eval does not know. Upgrade.")
        if contents["stage_versions"] == STAGE_VERSIONS:
            check.scores(study, "archive", exact=False)
        else:
            findings.skip("The scores, which another method than this release's made: check them with code/.")
        if findings.faults:
            findings.skip("The tables and figures, which were not rebuilt, since their scores are at fault.")
        else:
            check_products(folder, record, findings, contents.get("tables_version", 1))
    check.rerun()
    return findings


def verify_submission(
    file: Path, receipts: Receipts, progress: Progress, rerun: RerunOptions | None, inexact: bool
) -> tuple[Findings, Tier | None]:
    """Works on a copy, so nothing in the submission changes. A full rerun that agrees leaves a receipt."""
    receipts.require_apart_from(file.parent)
    submission = read_submission(file)
    evidence = EvidenceFolder(file, submission.evidence)
    if submission.evidence.stage_versions != STAGE_VERSIONS:
        made_by = ", ".join(submission.found.libraries.get("care-eval", ())) or "that wrote it"
        raise UserError(f"{file} was made by other methods than this release's. Check it with care-eval {made_by:.80}.")
    with TemporaryDirectory() as scratch:
        check = _Check(folder := Path(scratch), progress, rerun)
        findings = check.findings
        if not check.checksums(len(submission.evidence.files), evidence.faults()):
            return findings, None
        evidence.copy_to(folder)
        with findings.reading(folder):
            check.scores(study := read_record(folder / submission.evidence.record), "submission", exact=not inexact)
            claims = claims_of(check.store, study, submission.declared)
            with findings.checking(f"All {len(submission.results)} results and the badges follow from the scores."):
                findings.faults += _untrue(submission, claims, read_table(folder / CELLS)[0].to_pandas(), inexact)
            findings.remark(*map(str, claims.contradictions))
        was_sound = not findings.faults
        if receipt := check.rerun():
            receipts.issue(submission, receipt)
        elif was_sound and findings.faults:
            receipts.withdraw(submission)
    if findings.faults:
        return findings, None
    return findings, "self-evaluated" if receipts.find(submission) is None else "verified"


def _is_kmeans_noise(metric: str, stated: Estimate, derived: Estimate) -> bool:
    if metric != "mauve" or not stated.unit == derived.unit == "document":
        return False
    theirs, ours = (np.array([each.mean, each.se, each.ci_low, each.ci_high], float) for each in (stated, derived))
    from_mean = np.array([0, 0, ours[0], ours[0]])
    return np.allclose(theirs - from_mean, ours - from_mean, rtol=KMEANS_SHARE, atol=0)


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
