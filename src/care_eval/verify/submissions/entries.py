"""A submission as a leaderboard's entry: its results, its raw samples, and the tier that its evidence gives it."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
from platformdirs import user_data_path
from pydantic import ValidationError

from care_eval.analysis.paired import BY_SEED
from care_eval.errors import UserError
from care_eval.records.files import is_gzipped
from care_eval.records.parquet import unpacked_bytes
from care_eval.store.files import DamagedFile, read_json, read_table, write_json
from care_eval.study.fields import Spec
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import Layout
from care_eval.verify.submissions.document import Evidence, Submission, read_submission
from care_eval.verify.submissions.results import agree, untrue_claims

#: The evidence is laid out as the folder of `--outputs` is.
CELLS = Layout(Path()).table("", "cells").as_posix()


class EvidenceFolder:
    """Opens the files that a submission names. Whoever wrote it is not trusted."""

    def __init__(self, submission_file: Path, evidence: Evidence) -> None:
        self._home, self._evidence = submission_file.parent.resolve(), evidence
        self.root = self._home / evidence.folder

    def path(self, name: str) -> Path:
        """The file must have a checksum, and no link may lead to it."""
        if name not in self._evidence.files:
            raise UserError(f"The submission in {self._home} has no checksum for {name!r}. Bundle it anew.")
        path = self.root / name
        if any(step.is_symlink() for step in (path, *path.parents) if step.is_relative_to(self._home)):
            raise UserError(f"{path} is a symbolic link, or lies behind one. A submission may hold only plain files.")
        return path

    @property
    def has_nothing_else(self) -> bool:
        """Whether all within its store may be opened without asking `path`."""
        found = (path.relative_to(self.root) for path in self.root.rglob("*") if path.is_symlink() or not path.is_dir())
        return all(path.as_posix() in self._evidence.files for path in found if path.parts[0].lower() == "store")

    def faults(self) -> Iterator[str]:
        for name, expected in self._evidence.files.items():
            path, shown = self.path(name), f"{self._evidence.folder}/{name}"
            if not path.is_file():
                yield f"{shown} is missing"
            elif sha256(path) != expected:
                yield f"{shown} does not match its checksum"
            elif _is_parquet(path):
                _require_small(path)

    def copy_to(self, folder: Path) -> None:
        paths = {name: self.path(name) for name in self._evidence.files}
        if (size := sum(path.stat().st_size for path in paths.values())) > shutil.disk_usage(folder).free:
            raise UserError(f"The evidence takes {size / 1e9:.1f} GB, more than {folder.parent} has free. Set TMPDIR.")
        for name, path in paths.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)


def _is_parquet(path: Path) -> bool:
    """A reader of tables goes by the last bytes, whatever the name."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        return file.read() == b"PAR1"


def _require_small(path: Path) -> None:
    """A table is read whole, and a few kilobytes can unpack to gigabytes."""
    if is_gzipped(path):
        raise UserError(f"{path} is no table that care-eval wrote. Do not use this submission.")
    unpacked_bytes(path)


class Receipt(Spec):
    #: Tokens were compared one by one, or metrics within an interval.
    compared: Literal["tokens", "metrics"]
    regenerated: int
    samples: int
    seed: int
    device: str
    date: str


class Receipts:
    """Receipts of reruns. They are kept by whoever verifies, apart from all that a submitter ships.

    Each is named by a digest of its submission, which covers the evidence through its checksums.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or user_data_path("care-eval") / "receipts"
        self._chosen = folder is not None

    def require_apart_from(self, shipped: Path) -> None:
        """A chosen folder of receipts must not lie where submitters put files."""
        if self._chosen and self.folder.resolve().is_relative_to(shipped.resolve()):
            raise UserError(
                f"The receipts in {self.folder} lie within {shipped}, where a submitter could ship one. "
                "Give --receipts a folder that only you write to."
            )

    def path(self, submission: Submission) -> Path:
        content = submission.model_dump_json(exclude_defaults=True)
        return self.folder / f"{hashlib.sha256(content.encode()).hexdigest()}.json"

    def find(self, submission: Submission) -> Receipt | None:
        try:
            return Receipt.model_validate(read_json(self.path(submission))["rerun"])
        except (DamagedFile, KeyError, ValidationError):
            return None

    def issue(self, submission: Submission, receipt: Receipt) -> None:
        about = {"model": submission.results[0].model, "strategy": submission.declared.strategy.name}
        write_json(self.path(submission), {**about, "rerun": receipt.model_dump()})

    def withdraw(self, submission: Submission) -> None:
        self.path(submission).unlink(missing_ok=True)


Tier = Literal["self-evaluated", "verified"]
#: What code raises when files that someone else made are not of the form that it wrote.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, pa.ArrowException)


@dataclass(frozen=True)
class SubmittedEntry:
    file: Path
    submission: Submission
    #: It has the columns of a study's cells table.
    cells: pd.DataFrame
    receipt: Receipt | None

    @property
    def tier(self) -> Tier:
        return "self-evaluated" if self.receipt is None else "verified"

    def samples(self, samples_file: str) -> pa.Table:
        """The raw samples behind a row of `cells`."""
        return read_table(EvidenceFolder(self.file, self.submission.evidence).path(f"store/{samples_file}"))[0]


def load_entry(file: Path, receipts: Receipts | None = None) -> SubmittedEntry:
    """Raises a UserError unless the checksums hold, the results follow from the cells, and those have their samples.

    It loads no model and writes nothing. Computing the metrics again is left to `care-eval verify`.
    """
    receipts = receipts or Receipts()
    receipts.require_apart_from(file.parent)
    submission = read_submission(file)
    evidence = EvidenceFolder(file, submission.evidence)
    fault = next(evidence.faults(), None)
    if fault is None:
        try:
            entry = SubmittedEntry(
                file, submission, read_table(evidence.path(CELLS))[0].to_pandas(), receipts.find(submission)
            )
            fault = next(_faults(entry), None)
        except DamagedFile as error:
            fault = f"{error.path} is damaged"
        except MALFORMED as error:
            fault = f"its evidence is malformed ({error!s:.200})"
    if fault is not None:
        raise UserError(f"{file} has no tier: {fault}. `care-eval verify` lists all that is wrong with it.")
    return entry


def _faults(entry: SubmittedEntry) -> Iterator[str]:
    # Errors by document take the texts, and a site measures its own.
    yield from untrue_claims(entry.submission, entry.cells, BY_SEED, lambda _, stated, __: stated.unit == "document")
    for cell in entry.cells.itertuples():
        nfe = entry.samples(cell.samples_file)["nfe"].to_numpy()
        if len(nfe) != cell.n:
            yield f"{cell.samples_file} has {len(nfe)} samples, of {cell.n}"
        elif not agree(float(nfe.mean()), float(cell.nfe)):
            yield f"{cell.samples_file} has an NFE of {nfe.mean():g}, and not {cell.nfe:g}"


def find_submissions(folder: Path) -> list[Path]:
    """Each `submission.json` at any depth, and any other JSON file directly in the folder. No link is followed."""
    if not folder.is_dir():
        raise UserError(f"{folder} does not exist or is no folder. Give a folder of submissions.")
    nested = (Path(root, "submission.json") for root, _, names in os.walk(folder) if "submission.json" in names)
    return sorted({*nested, *(file for file in folder.glob("*.json") if file.name != "model_config.json")})
