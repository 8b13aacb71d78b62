"""Opening the files that a submission names. Whoever wrote it is not trusted."""

from collections.abc import Iterator
from pathlib import Path

from care_eval.errors import UserError
from care_eval.records.files import is_gzipped
from care_eval.records.parquet import unpacked_bytes
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import Layout
from care_eval.verify.submissions.document import Evidence

#: The evidence is laid out as the folder of `--outputs` is.
CELLS = Layout(Path()).table("", "cells").as_posix()


class EvidenceFolder:
    def __init__(self, submission_file: Path, evidence: Evidence) -> None:
        self._home, self._evidence = submission_file.parent.resolve(), evidence
        self.root = self._home / evidence.folder

    def path(self, name: str) -> Path:
        """Of a file that has a checksum, and that no link leads to."""
        if name not in self._evidence.files:
            raise UserError(f"The submission in {self._home} has no checksum for {name!r}. Bundle it anew.")
        path = self.root / name
        if any(step.is_symlink() for step in (path, *path.parents) if step.is_relative_to(self._home)):
            raise UserError(f"{path} is a symbolic link, or lies behind one. A submission may hold only plain files.")
        return path

    @property
    def has_nothing_else(self) -> bool:
        """Whether all within it may be opened without asking `path`."""
        found = (path for path in self.root.rglob("*") if path.is_symlink() or not path.is_dir())
        return all(path.relative_to(self.root).as_posix() in self._evidence.files for path in found)

    def faults(self) -> Iterator[str]:
        for name, expected in self._evidence.files.items():
            path, shown = self.path(name), f"{self._evidence.folder}/{name}"
            if not path.is_file():
                yield f"{shown} is missing"
            elif sha256(path) != expected:
                yield f"{shown} does not match its checksum"
            elif _is_parquet(path):
                _require_small(path)


def _is_parquet(path: Path) -> bool:
    """As a reader of tables would see it, whatever its name."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        return file.read() == b"PAR1"


def _require_small(path: Path) -> None:
    """A table is read whole, and a few kilobytes can unpack to gigabytes."""
    if is_gzipped(path):
        raise UserError(f"{path} is no table that care-eval wrote. Do not use this submission.")
    unpacked_bytes(path)
