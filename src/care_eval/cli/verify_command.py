"""`care-eval verify`."""

import secrets
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from care_eval.errors import UserError
from care_eval.verify import score_checks
from care_eval.verify.archive_checks import verify_archive
from care_eval.verify.rerun_sources import RERUN_SAMPLES, RerunOptions
from care_eval.verify.score_checks import Findings
from care_eval.verify.submission_checks import verify_submission
from care_eval.verify.submissions.entries import Receipts

_SHOWN = 20
_RERUN_FLAGS = ("rerun_samples", "rerun_seed", "local", "plugin", "allow_code_execution", "batch_size")
_NEEDS_A_RERUN = "That the models wrote these samples and readings takes --rerun to show."


def execute(arguments: Namespace) -> int:
    """Exit status 0 if all holds, 1 if something does not, and 2 if the file cannot be checked."""
    file: Path = arguments.file / "submission.json" if arguments.file.is_dir() else arguments.file
    if not file.is_file():
        raise UserError(f"{file} does not exist or is no file. Check the path.")
    rerun = _rerun_options(arguments)
    with file.open("rb") as opened:
        is_archive = opened.read(2) == b"PK" or file.suffix == ".zip"
    try:
        return _archive(file, arguments.outputs, rerun) if is_archive else _submission(file, arguments, rerun)
    except UserError as error:
        raise UserError(_printable(str(error))) from None


def _rerun_options(arguments: Namespace) -> RerunOptions | None:
    if not arguments.rerun:
        values = {flag: getattr(arguments, flag) for flag in _RERUN_FLAGS}
        if given := [flag for flag, value in values.items() if value is not None and value is not False]:
            raise UserError(f"--{given[0]} is for a rerun. Add --rerun.")
        return None
    for name in ("rerun_samples", "batch_size"):
        if getattr(arguments, name) is not None and getattr(arguments, name) < 1:
            raise UserError(f"--{name} must be at least 1, but it is {getattr(arguments, name)}.")
    return RerunOptions(
        # Whoever made the file must not be able to foresee which samples are taken.
        seed=secrets.randbits(32) if arguments.rerun_seed is None else arguments.rerun_seed,
        samples=arguments.rerun_samples or RERUN_SAMPLES,
        inexact=arguments.inexact,
        local=tuple(arguments.local or ()),
        plugins=tuple(arguments.plugin or ()),
        run_code=arguments.allow_code_execution,
        batch_size=arguments.batch_size,
    )


def _submission(file: Path, arguments: Namespace, rerun: RerunOptions | None) -> int:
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


def _archive(file: Path, kept: Path | None, rerun: RerunOptions | None) -> int:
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
    print(verdict, *[_NEEDS_A_RERUN] * (rerun is None))
    if kept is not None:
        print(f"The rebuilt tables and figures are in {kept / 'tables'} and {kept / 'figures'}.")
    return 0


@contextmanager
def _progress() -> Iterator[score_checks.Progress]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("checking", total=1)
        yield lambda share: progress.update(bar, completed=share)


def _print(findings: Findings) -> None:
    kinds = {"ok": findings.passed, "note": findings.remarks, "FAILED": findings.faults, "skipped": findings.skipped}
    for label, lines in kinds.items():
        more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
        for line in lines[:_SHOWN] + more:
            print(f"{label + ':':8} {_printable(line)}")


def _printable(line: str) -> str:
    """Names come from the checked file, and could otherwise add lines to the verdict or steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
