"""The commit that each hub source had when this store first downloaded it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from care_eval.errors import UserError
from care_eval.store.files import DamagedFile, read_json, write_json
from care_eval.store.locks import locked
from care_eval.study.keys import digest
from care_eval.study.layout import FOLLOWS_CONVENTIONS, StorePaths


class Pin:
    """A source's revision as declared, which may be a branch or nothing, and the commit that it stands for."""

    def __init__(self, store: StorePaths, source: str, declared: str | None) -> None:
        self.source, self.declared = source, declared
        self.path = store.revision(source, declared)
        self._lock = store.lock(f"revision-{digest(source, declared)}")

    @property
    def revision(self) -> str | None:
        return self._recorded() or self.declared

    def _recorded(self) -> str | None:
        # A lost record is made anew; stored cells carry their commit too, so none is mixed with another.
        try:
            return str(read_json(self.path)["commit"])
        except (DamagedFile, KeyError):
            return None

    def download(self, fetch: Callable[[str | None], Path]) -> Path:
        """Call `fetch(revision)`, which gives a snapshot folder named by its commit, and record the commit."""
        with locked(self._lock, self.source):
            folder = fetch(self.revision)
            if self._recorded() is None:
                record = {"source": self.source, "declared": self.declared, "commit": folder.name}
                write_json(self.path, record | {FOLLOWS_CONVENTIONS: True})
            return folder


def require_same_revisions(path: Path, stored: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Refuse to mix results from two versions of a model or corpus."""
    for source, revision in current.items():
        if stored.get(source) != revision:
            raise UserError(
                f"{path} was made with revision {stored.get(source)} of the {source}, but this run has "
                f"{revision}. Pin one revision in config.yaml, or use another store."
            )
