"""Cells that failed: keeping each from costing any other, and naming them."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from care_eval.deferred import deferred_imports
from care_eval.errors import SetupError, UserError, describe_error
from care_eval.events import log, tell
from care_eval.study.cells import Cell

with deferred_imports():
    from care_eval.models.devices import gpu_is_lost

#: A manifest lists it with the cell's `key`, its name as `cell`, and the `cause`.
Failure = dict[str, str]
_NAMED_CAUSES, _NAMED_CELLS = 10, 8


class CellsFailed(UserError):
    """The job has done all else, and its manifest names the cells."""

    def __init__(self, lost: Sequence[Failure], among: int) -> None:
        self.others_finished = len(lost) < among
        causes = list(dict.fromkeys(failure["cause"] for failure in lost))[:_NAMED_CAUSES]
        super().__init__(describe_failures(lost) if self.others_finished else "\n".join(causes))


class GpuLost(SetupError):
    """A cell's failure has left the GPU unusable for this process. `causes` has all failures so far, by key."""

    def __init__(self, message: str, causes: Mapping[str, str]) -> None:
        super().__init__(message)
        self.causes = causes


class Failures:
    """The causes of one job's failures, by the key of the cell."""

    def __init__(self, causes: Mapping[str, str] | None = None, otherwise: str = "") -> None:
        """`otherwise` is the cause for a cell that the job never reached."""
        self._causes = dict(causes or {})
        self._otherwise = otherwise or "Its file was removed or damaged while the job ran."

    def __contains__(self, cell: Cell) -> bool:
        return cell.key in self._causes

    @contextmanager
    def of(self, cell: Cell) -> Iterator[None]:
        """Notes an error as the cell's, unless it is the disk's or a model's."""
        try:
            yield
        except (OSError, SetupError):
            raise
        except Exception as error:
            log.exception("%s failed.", cell)
            self._causes[cell.key] = cause = describe_error(error)
            tell(failed=self.entry(cell))
            # Scoring `markov` needs no torch.
            if "torch" in sys.modules and gpu_is_lost():
                raise GpuLost(f"{cell}: {cause}", self._causes) from error

    def entry(self, cell: Cell, behind: Cell | None = None) -> Failure:
        """`behind` is the cell that a budget led to."""
        cause = self._causes.get(cell.key) or self._causes.get((behind or cell).key) or self._otherwise
        return {"key": cell.key, "cell": str(cell), "cause": cause}


def failures_in(manifests: Iterable[Mapping[str, Any]]) -> list[Failure]:
    return list({failure["key"]: failure for details in manifests for failure in details.get("failed", ())}.values())


def partial_note(failures: Sequence[Failure]) -> str:
    """What every table and figure of a study with failed cells says first."""
    count = f"{len(failures):,} cells failed and are" if len(failures) > 1 else "1 cell failed and is"
    return f"PARTIAL: {count} left out." if failures else ""


def describe_failures(failures: Sequence[Failure], whole: bool = False) -> str:
    """Each cause, and under it its cells: the first few, unless `whole`."""
    by_cause = defaultdict(list)
    for failure in failures:
        by_cause[failure["cause"]].append(failure["cell"])
    lines, shown = [], 0
    for cause, cells in list(by_cause.items())[: None if whole else _NAMED_CAUSES]:
        named = cells[: None if whole else _NAMED_CELLS]
        lines += [cause, *(f"  - {cell}" for cell in named)]
        shown += len(named)
    if shown < len(failures):
        lines.append(f"And {len(failures) - shown:,} more cells.")
    return "\n".join(lines)
