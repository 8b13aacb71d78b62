"""The commands that hand results to others: a paper, a site, a submission, and the check of one."""

import secrets
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress

from care_eval.api.model_config import (
    config_run_time,
    last_config,
    local_path,
    mention_contradictions,
    require_replaceable,
)
from care_eval.api.results import load
from care_eval.cli.parsing import printable
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError
from care_eval.planning.options import DEFAULT_OUTPUTS
from care_eval.planning.plan import plan_study
from care_eval.runner.last_study import STUDY, last_study
from care_eval.site.build import SAMPLES_PER_CELL, submission_sources, write_site
from care_eval.site.sources import study_source
from care_eval.stages.listings import is_scored
from care_eval.study.layout import Layout
from care_eval.verify.bundle import write_submission
from care_eval.verify.submissions.document import read_model_config
from care_eval.verify.submissions.entries import Receipts

if TYPE_CHECKING:
    from care_eval.verify.score_checks import Findings

# These import torch, which the other commands here do not need.
with deferred_imports():
    from care_eval.verify.checks import verify_archive, verify_submission
    from care_eval.verify.rerun_sources import RerunOptions

_MOST_LINES = 20
_RERUN_FLAGS = ("rerun_samples", "rerun_seed", "local", "plugin", "allow_code_execution", "batch_size")
_NEEDS_A_RERUN = "That the models wrote these samples and readings takes --rerun to show."


def paper_command(arguments: Namespace) -> None:
    where = {key: value.split("/") for key, value in _pairs(arguments.where, "where", first=True).items()}
    flags = ("table", "figure", "into", "report", "strategy", "columns", "across", "cost", "width")
    given = {flag: getattr(arguments, flag) for flag in flags}
    names = _pairs(arguments.names, "names", first=False)
    print(*load(arguments.outputs).paper(where=where or None, names=names, **given), sep="\n")


def _pairs(texts: list[str] | None, flag: str, first: bool) -> dict[str, str]:
    """Split at the `first` equals sign, or at the last: a strategy's settings have their own."""
    for text in (text for text in texts or () if "=" not in text):
        raise UserError(f"--{flag} takes KEY=VALUE, not {text!r}.")
    return dict((text.partition("=") if first else text.rpartition("="))[::2] for text in texts or ())


def site_command(arguments: Namespace) -> None:
    samples = SAMPLES_PER_CELL if arguments.samples is None else arguments.samples
    if samples < 0:
        raise UserError(f"--samples must be at least 0, but it is {samples}.")
    folders = arguments.outputs or ([] if arguments.submissions else _studies_here())
    sources = list(map(study_source, folders))
    if arguments.submissions:
        sources += submission_sources(arguments.submissions, arguments.receipts)
    for source in write_site(arguments.into, list({source.id: source for source in sources}.values()), samples):
        print(f"{source.name}: {len(source.cells)} cells, {source.tier}.", *source.warnings)
    if not sources:
        note = "the site has only the paper's numbers. Add results with --outputs or --submissions"
        print(f"Note: {note}.", file=sys.stderr)
    print(f"Site: {(arguments.into / 'index.html').resolve().as_uri()}")


def _studies_here() -> list[Path]:
    folders = [Path("outputs"), *sorted(Path("results").glob("*"))]
    return [folder for folder in folders if Layout(folder).table("", "cells").is_file()]


def bundle_command(arguments: Namespace) -> int:
    declared = read_model_config(arguments.config or last_config(arguments.outputs or DEFAULT_OUTPUTS))
    outputs = arguments.outputs or local_path(declared.artifacts.raw_outputs_path)
    if arguments.outputs is None and arguments.config is None:
        # The last run may have been given --outputs, in the place of the config's folder.
        outputs = max(outputs, DEFAULT_OUTPUTS, key=config_run_time)
    file: Path = arguments.into or local_path(declared.artifacts.submission_bundle)
    if file.is_dir() or not file.suffix:
        file /= "submission.json"
    if file.suffix != ".json":
        raise UserError(f"A submission is JSON, and cannot be {file}. End artifacts.submission_bundle in .json.")
    require_replaceable(file, "submission", "artifacts.submission_bundle")

    config, layout = last_study(outputs), Layout(outputs)
    if config.studies[STUDY].tuning is not None:
        raise UserError(f"The last run in {outputs} was tuned. Name its winner in the config, and run that.")
    study = plan_study(config, STUDY).record
    if not is_scored(layout.store, study):
        raise UserError(f"The samples in {outputs} are not all scored. Run `care-eval metrics` first.")
    submission = write_submission(layout, study, declared, file)

    evidence, results = submission.evidence, submission.results
    cells = sum(len(result.seeds) for result in results)
    print(f"Wrote {file}: {len(results)} results from {cells} cells in {outputs}.")
    print(f"Send it with {file.with_name(evidence.folder)}, which holds the raw samples.")
    for badge in submission.badges:
        if badge.earned:
            print(f"  [x] {badge.requirement}")
        else:
            print(f"  [ ] {badge.requirement}", *badge.evidence, sep="; ")
    mention_contradictions(submission.contradictions)
    return 0


def verify_command(arguments: Namespace) -> int:
    """Exit status 0 if all holds, 1 if something does not, and 2 if the file cannot be checked."""
    file: Path = arguments.file / "submission.json" if arguments.file.is_dir() else arguments.file
    if not file.is_file():
        raise UserError(f"{file} does not exist or is no file. Check the path.")
    rerun = _rerun_options(arguments)
    with file.open("rb") as opened:
        is_archive = opened.read(2) == b"PK" or file.suffix == ".zip"
    try:
        if is_archive:
            return _check_archive(file, arguments.outputs, rerun)
        return _check_submission(file, arguments, rerun)
    except UserError as error:
        raise UserError(printable(str(error))) from None


def _rerun_options(arguments: Namespace) -> "RerunOptions | None":
    values = {flag: getattr(arguments, flag) for flag in _RERUN_FLAGS}
    given = {flag: value for flag, value in values.items() if value is not None and value is not False}
    if not arguments.rerun:
        if given:
            raise UserError(f"--{next(iter(given))} is for a rerun. Add --rerun.")
        return None
    for name in ("rerun_samples", "batch_size"):
        if given.get(name, 1) < 1:
            raise UserError(f"--{name} must be at least 1, but it is {given[name]}.")
    options = RerunOptions(
        # Whoever made the file must not be able to foresee which samples are taken.
        seed=given.get("rerun_seed", secrets.randbits(32)),
        inexact=arguments.inexact,
        local=tuple(given.get("local", ())),
        plugins=tuple(given.get("plugin", ())),
        run_code=arguments.allow_code_execution,
        batch_size=arguments.batch_size,
    )
    return replace(options, samples=given.get("rerun_samples", options.samples))


def _check_submission(file: Path, arguments: Namespace, rerun: "RerunOptions | None") -> int:
    if arguments.outputs is not None:
        raise UserError("--outputs keeps an unpacked archive, and this is a submission. Remove it.")
    receipts = Receipts(arguments.receipts)
    with _progress() as progress:
        findings, tier = verify_submission(file, receipts, progress, rerun, arguments.inexact)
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


def _print(findings: "Findings") -> None:
    kinds = {"ok": findings.passed, "note": findings.remarks, "FAILED": findings.faults, "skipped": findings.skipped}
    for label, lines in kinds.items():
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        for line in lines[:_MOST_LINES] + more:
            print(f"{label + ':':8} {printable(line)}")
