"""The one rule for deleting or overwriting a file.

A file goes only if care-eval wrote it and nobody has changed it since, and only once its replacement is ready. Anything
else is set aside under a name that is printed. A stored file shows by itself that it is ours. A `Ledger` vouches for
all others.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from care_eval.errors import UserError
from care_eval.events import announce
from care_eval.store.format1 import file_in_ledger
from care_eval.store.locks import native_lock, take
from care_eval.study.fingerprints import fingerprint
from care_eval.study.keys import digest
from care_eval.study.layout import Layout

IsOurs = Callable[[Path], bool]
_LEDGER = ".care-eval-checksums"


def set_aside(path: Path, reason: str = "was not as care-eval wrote it") -> None:
    """The new name ends in no suffix of ours, so that nothing reads the file by mistake."""
    names = (path.with_name(f"{path.name}.kept-{number}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    path.rename(kept)
    announce(f"{path.name} {reason}, and is kept as {kept.parent.resolve() / kept.name}")


def keep_unless(is_ours: IsOurs, path: Path) -> None:
    """Afterwards nothing is lost with whatever is at `path`."""
    is_empty = path.is_file() and path.stat().st_size == 0
    if os.path.lexists(path) and not is_empty and not (path.exists() and is_ours(path)):
        set_aside(path)


def remove(path: Path, is_ours: IsOurs) -> None:
    keep_unless(is_ours, path)
    path.unlink(missing_ok=True)


def refuse_unless(is_ours: IsOurs, path: Path, advice: str) -> None:
    """Where the user can choose another name, this asks for one before any work is done."""
    if path.exists() and not is_ours(path):
        raise UserError(f"{path} {advice}")


def put(ready: Path, path: Path, is_ours: IsOurs) -> None:
    """Move a finished file or folder to its place."""
    if path.exists() and not (path.is_dir() if ready.is_dir() else path.is_file()):
        raise UserError(f"{path} is in the way of a {'folder' if ready.is_dir() else 'file'}. Move it.")
    keep_unless(lambda old: is_ours(old) or _checksum(old) == _checksum(ready), path)
    with _scratch(path) as old:
        if path.is_dir():
            path.rename(old)
        ready.replace(path)


@contextmanager
def atomic(path: Path, is_ours: IsOurs) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only if the block succeeds."""
    with _scratch(path) as temporary:
        yield temporary
        _flush(temporary)
        put(temporary, path, is_ours)


class _Entries(NamedTuple):
    files: dict[str, str]
    outdated: set[str]
    #: False if there is no ledger, or something else in its place.
    is_stored: bool = True


@dataclass(frozen=True)
class Ledger:
    """The checksums of the files that care-eval wrote for people, and which of those are no longer up to date."""

    file: Path
    #: Names start from here, so that the folder can move.
    root: Path
    #: A ledger that jobs write side by side needs one.
    lock: Path | None = None
    #: Finds the file of a name in the ledger of an earlier release.
    file_of: Callable[[str], Path] = Path

    @classmethod
    def of_study(cls, layout: Layout, study: str) -> Self:
        file = layout.checksums(study)
        return cls(file, layout.results(study), file.with_name(".lock"), partial(file_in_ledger, layout, study))

    @classmethod
    def beside(cls, path: Path) -> Self:
        return cls(path.with_name(_LEDGER), path.parent)

    @classmethod
    def within(cls, folder: Path) -> Self:
        """It travels with a folder that is replaced whole, and also vouches for files beside that."""
        return cls(folder / _LEDGER, folder.parent)

    def lists(self, path: Path) -> bool:
        """Whether care-eval has written a file of this name, whatever became of it."""
        return self._name(path) in self._read().files

    def vouches_for(self, path: Path) -> bool:
        return self._read().files.get(self._name(path)) == _checksum(path)

    def is_outdated(self, path: Path) -> bool:
        return self._name(path) in self._read().outdated

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Yields a temporary path, which is put in place and entered only if the block succeeds."""
        with _scratch(path) as temporary:
            yield temporary
            _flush(temporary)
            self.put({path: temporary})

    def write(self, path: Path, content: str | bytes) -> None:
        with self.replacing(path) as temporary:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)

    def put(self, ready: Mapping[Path, Path]) -> None:
        """Move finished files or folders, given by their places, to those places."""
        with self._changing() as entries:
            for path, new in ready.items():
                # The ledger itself may go with the first of them.
                put(new, path, lambda old: entries.files.get(self._name(old)) == _checksum(old))
                self._enter(entries, path)

    def adopt(self, paths: Iterable[Path]) -> None:
        """Enters files that care-eval has just written in another way."""
        with self._changing() as entries:
            for path in paths:
                self._enter(entries, path)

    def remove(self, path: Path) -> None:
        with self._changing() as entries:
            remove(path, self.vouches_for)
            entries.files.pop(self._name(path), None)
            entries.outdated.discard(self._name(path))

    def outdate(self, paths: Iterable[Path]) -> None:
        """They stay where they are, and count as outdated until they are written again."""
        if names := {self._name(path) for path in paths if path.exists()}:
            with self._changing() as entries:
                entries.outdated.update(names)

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def _enter(self, entries: _Entries, path: Path) -> None:
        entries.files[self._name(path)] = _checksum(path)
        entries.outdated.discard(self._name(path))

    def _read(self) -> _Entries:
        with suppress(FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError, RecursionError):
            content = json.loads(self.file.read_bytes())
            files = dict(content["files"])
            if "outdated" in content:
                return _Entries(files, set(content["outdated"]))
            return _Entries({self._name(self.file_of(name)): checksum for name, checksum in files.items()}, set())
        return _Entries({}, set(), is_stored=False)

    @contextmanager
    def _changing(self) -> Iterator[_Entries]:
        with ExitStack() as held:
            if self.lock:
                take(lock := native_lock(self.lock), -1)
                held.callback(lock.release)
            yield (entries := self._read())
            # It is read again, because the block may have replaced the folder that holds it.
            if entries != self._read():
                content = {"format_version": 1, "files": entries.files, "outdated": sorted(entries.outdated)}
                with atomic(self.file, lambda _: self._read().is_stored) as temporary:
                    temporary.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n", encoding="utf-8")


def _checksum(path: Path) -> str:
    if not path.is_dir():
        return fingerprint(path)
    inside = (file for file in path.rglob("*") if file.is_file() and file.name != _LEDGER)
    return digest({file.relative_to(path).as_posix(): fingerprint(file) for file in inside})


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    """A free name on the same file system, and nothing under it afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
    finally:
        if temporary.is_dir() and not temporary.is_symlink():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def _flush(file: Path) -> None:
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
