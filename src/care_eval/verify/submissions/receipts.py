"""Receipts of reruns. They are kept by whoever verifies, apart from all that a submitter ships."""

import hashlib
from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import ValidationError

from care_eval.errors import UserError
from care_eval.store.files import DamagedFile, read_json, write_json
from care_eval.study.fields import Spec
from care_eval.verify.submissions.document import Submission


class Receipt(Spec):
    #: Tokens were compared one by one, or metrics within an interval.
    compared: Literal["tokens", "metrics"]
    regenerated: int
    samples: int
    seed: int
    device: str
    date: str


class Receipts:
    """Each is named by a digest of its submission, which covers the evidence through its checksums."""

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
