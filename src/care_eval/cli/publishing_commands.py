"""The commands that hand results to others: a paper, a site, a submission, and the check of one."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from care_eval.api.model_config import mention_contradictions, places_of_bundle, scored_study
from care_eval.api.results import load
from care_eval.cli.parsing import key_values, printable
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError
from care_eval.planning.options import DEFAULT_OUTPUTS
from care_eval.site.build import SAMPLES_PER_CELL, submission_sources, write_site
from care_eval.site.sources import study_source
from care_eval.study.layout import Layout
from care_eval.verify.bundle import write_submission
from care_eval.verify.findings import Findings
from care_eval.verify.submissions.entries import Receipts

# These import torch, which the other commands here do not need.
with deferred_imports():
    from care_eval.verify.checks import verify_archive, verify_submission
    from care_eval.verify.rerun_sources import RerunOptions

_MOST_LINES = 20
_NEEDS_A_RERUN = "That the models wrote these samples and readings takes --rerun to show."


def paper_command(outputs: Path, where: Sequence[str] = (), names: Sequence[str] = (), **flags: Any) -> None:
    rows = {key: value.split("/") for key, value in key_values(where, "where").items()}
    # A strategy's settings have equals signs of their own.
    shown = key_values(names, "names", str.rpartition)
    print(*load(outputs).paper(where=rows or None, names=shown, **flags), sep="\n")


def site_command(
    into: Path,
    samples: int = SAMPLES_PER_CELL,
    outputs: Sequence[Path] = (),
    submissions: Path | None = None,
    receipts: Path | None = None,
) -> None:
    if samples < 0:
        raise UserError(f"--samples must be at least 0, but it is {samples}.")
    if not (outputs or submissions):
        here = [DEFAULT_OUTPUTS, *sorted(Path("results").glob("*"))]
        outputs = [folder for folder in here if Layout(folder).table("", "cells").is_file()]
    sources = list(map(study_source, outputs))
    if submissions:
        sources += submission_sources(submissions, receipts)
    for source in write_site(into, list({source.id: source for source in sources}.values()), samples):
        print(f"{source.name}: {len(source.cells)} cells, {source.tier}.", *source.warnings)
    if not sources:
        note = "the site has only the paper's numbers. Add results with --outputs or --submissions"
        print(f"Note: {note}.", file=sys.stderr)
    print(f"Site: {(into / 'index.html').resolve().as_uri()}")


def bundle_command(config: Path | None = None, outputs: Path | None = None, into: Path | None = None) -> None:
    declared, outputs, file = places_of_bundle(config, outputs, into)
    submission = write_submission(Layout(outputs), scored_study(outputs), declared, file)
    evidence, results = submission.evidence, submission.results
    # A cell can serve several results, such as a budget and its own steps.
    cells = len({samples for result in results for samples in result.samples})
    print(f"Wrote {file}: {len(results)} results from {cells} cells in {outputs}.")
    print(f"Send it with {file.with_name(evidence.folder)}, which holds the raw samples.")
    for badge in submission.badges:
        mark, reasons = ("x", ()) if badge.earned else (" ", badge.evidence)
        print(f"  [{mark}] {badge.requirement}", *reasons, sep="; ")
    mention_contradictions(submission.contradictions)


def verify_command(
    file: Path, rerun: bool, inexact: bool, outputs: Path | None = None, receipts: Path | None = None, **flags: Any
) -> int:
    """Exit status 0 if all holds, 1 if something does not, and 2 if the file cannot be checked."""
    file = file / "submission.json" if file.is_dir() else file
    if not file.is_file():
        raise UserError(f"{file} does not exist or is no file. Check the path.")
    given = [flag for flag, value in flags.items() if value is not False]
    if given and not rerun:
        raise UserError(f"--{given[0]} is for a rerun. Add --rerun.")
    options = RerunOptions(inexact=inexact, **flags) if rerun else None
    with file.open("rb") as opened:
        is_archive = opened.read(2) == b"PK" or file.suffix == ".zip"
    try:
        if is_archive:
            return _check_archive(file, outputs, options)
        if outputs is not None:
            raise UserError("--outputs keeps an unpacked archive, and this is a submission. Remove it.")
        return _check_submission(file, Receipts(receipts), options, inexact)
    except UserError as error:
        raise UserError(printable(str(error))) from None


def _check_submission(file: Path, receipts: Receipts, rerun: "RerunOptions | None", inexact: bool) -> int:
    with _progress() as progress:
        findings, tier = verify_submission(file, receipts, progress, rerun, inexact)
    _print(findings)
    if tier is None:
        print("Tier: none, since the evidence does not back the submission.")
        return 1
    reason = _NEEDS_A_RERUN if rerun is None else "The rerun skipped a part."
    print(f"Tier: {tier}.", f"The receipt of the rerun is in {receipts.folder}." if tier == "verified" else reason)
    return 0


def _check_archive(file: Path, kept: Path | None, rerun: "RerunOptions | None") -> int:
    if kept is not None:
        if kept.exists() and any(kept.iterdir()):
            raise UserError(f"{kept} is not empty. Give --outputs a new folder, so that nothing is overwritten.")
        kept.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() if kept is None else nullcontext(kept) as folder, _progress() as progress:
        findings = verify_archive(file, Path(folder), progress, rerun)
    _print(findings)
    if findings.faults:
        return 1
    verdict = "What could be checked is consistent." if findings.skipped else "The archive is consistent."
    print(f"{verdict} {_NEEDS_A_RERUN}" if rerun is None else verdict)
    if kept is not None:
        print(f"The rebuilt tables and figures are in {kept / 'tables'} and {kept / 'figures'}.")
    return 0


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("checking", total=1)
        yield lambda share: progress.update(bar, completed=share)


def _print(findings: Findings) -> None:
    kinds = {"ok": findings.passed, "note": findings.remarks, "FAILED": findings.faults, "skipped": findings.skipped}
    for label, lines in kinds.items():
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        for line in lines[:_MOST_LINES] + more:
            print(f"{label + ':':8} {printable(line)}")
