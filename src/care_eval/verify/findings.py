"""What a check of an archive or a submission reports: its findings, and its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from care_eval.errors import UserError
from care_eval.store.files import DamagedFile
from care_eval.verify.submissions.entries import MALFORMED

#: It is told the share of the work that is done.
Progress = Callable[[float], None]


@dataclass
class Findings:
    passed: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    #: Each says what would have been checked, and why it was not.
    skipped: list[str] = field(default_factory=list)

    def remark(self, *remarks: str) -> None:
        """Many shards can give one remark, which is kept once."""
        self.remarks = list(dict.fromkeys([*self.remarks, *remarks]))

    def skip(self, what: str) -> None:
        if what not in self.skipped:
            self.skipped.append(what)

    @contextmanager
    def checking(self, success: str) -> Iterator[None]:
        """Says `success` if the block adds no fault."""
        before = len(self.faults)
        yield
        if len(self.faults) == before:
            self.passed.append(success)

    @contextmanager
    def reading(self, folder: Path) -> Iterator[None]:
        """Files in `folder` that cannot be used are a fault, which ends the block."""
        try:
            yield
            return
        except DamagedFile as error:
            if not error.path.is_relative_to(folder):
                raise
            self.faults.append(f"{error.path.relative_to(folder)} is missing or was changed: {error.cause}")
        except UserError:
            raise
        except MALFORMED as error:
            self.faults.append(f"The records are malformed: {type(error).__name__}: {str(error)[:200]}")
        self.skip("All later checks, since they need those files.")
