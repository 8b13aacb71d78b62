"""A submission as a leaderboard's entry: its results, its raw samples, and the tier that its evidence gives it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa

from care_eval.errors import UserError
from care_eval.store.files import DamagedFile, read_table
from care_eval.verify.submissions.document import Submission, read_submission
from care_eval.verify.submissions.evidence import CELLS, EvidenceFolder
from care_eval.verify.submissions.receipts import Receipt, Receipts
from care_eval.verify.submissions.results import agree, badges_of, results_of, untrue_claims

Tier = Literal["self-evaluated", "verified"]
#: What code raises when files that someone else made are not of the form that it wrote.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, pa.ArrowException)


@dataclass(frozen=True)
class Entry:
    file: Path
    submission: Submission
    #: With the columns of a study's cells table.
    cells: pd.DataFrame
    receipt: Receipt | None

    @property
    def tier(self) -> Tier:
        return "self-evaluated" if self.receipt is None else "verified"

    def samples(self, samples_file: str) -> pa.Table:
        """The raw samples behind a row of `cells`."""
        return read_table(EvidenceFolder(self.file, self.submission.evidence).path(f"store/{samples_file}"))[0]


def load_entry(file: Path, receipts: Receipts | None = None) -> Entry:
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
            entry = Entry(file, submission, read_table(evidence.path(CELLS))[0].to_pandas(), receipts.find(submission))
            fault = next(_faults(entry), None)
        except DamagedFile as error:
            fault = f"{error.path} is damaged"
        except MALFORMED as error:
            fault = f"its evidence is malformed ({error!s:.200})"
    if fault is not None:
        raise UserError(f"{file} has no tier: {fault}. `care-eval verify` lists all that is wrong with it.")
    return entry


def _faults(entry: Entry) -> Iterator[str]:
    yield from untrue_claims(entry.submission, results_of(entry.cells), badges_of(entry.cells))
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
