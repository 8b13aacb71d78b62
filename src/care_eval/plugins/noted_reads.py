"""The files that a plug-in was seen to read, beyond those that its fingerprint covers.

A name that is built at run time cannot be known when a study is planned. So the jobs note each such file in the store,
with its digest, under the plug-in's fingerprint. Once one of them has changed, the plug-in gets another fingerprint.
A *listing*, such as `checkpoints/*.pt`, counts as a file that holds the names which match it.
"""

import glob
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from care_eval.plugins.named_files import NamedFiles, is_covered
from care_eval.study.fingerprints import content_digest
from care_eval.study.keys import digest, slug
from care_eval.study.layout import StorePaths, stays_inside
from care_eval.study.specs import AnyCode, PluginCode

ABSENT = "absent"


class Read(NamedTuple):
    #: The path is relative to the plug-in's folder, if the file lies there.
    file: str
    #: None for a file that the plug-in itself changes, such as a counter, which therefore never counts.
    digest: str | None
    #: Whether the plug-in made it first, and so would make it again.
    made: bool = False


class Reads:
    """What one version of a plug-in has read. Each read is a file of its own in the store, so jobs need no lock."""

    def __init__(self, store: StorePaths, name: str, fingerprint: str, source: str | Path) -> None:
        self._of_plugin, self._beside = store.root / "plugins" / slug(name), Path(source).parent
        self.folder = self._of_plugin / slug(fingerprint)
        self._store = store.root.resolve()

    @classmethod
    def of_plugin(cls, store: StorePaths, plugin: AnyCode) -> Self:
        return cls(store, plugin.name, str(plugin.fingerprint), str(plugin.source))

    def digest_now(self, file: Path) -> str:
        """A listing leaves out the store, which grows with every batch, unless the plug-in itself lies there."""
        return digest_now(file, None if self._beside.resolve().is_relative_to(self._store) else self._store)

    def name_of(self, file: Path) -> str:
        return (file.relative_to(self._beside) if file.is_relative_to(self._beside) else file).as_posix()

    def entry(self, file: Path) -> Path:
        return self.folder / f"{digest(self.name_of(file))}.json"

    def written_mark(self, file: Path) -> Path:
        """It exists once any version of the plug-in has written to that file."""
        return self._of_plugin / "written" / self.entry(file).name

    def of(self, file: Path) -> Read | None:
        return _parsed(self.entry(file))

    def _counting(self) -> list[Read]:
        found = map(_parsed, sorted(self.folder.glob("[!.]*.json")))
        return [read for read in found if read and read.digest]

    def beside(self) -> list[Path]:
        """Only the files in the plug-in's own folder, since someone else's store could name any file."""
        return [self._beside / read.file for read in self._counting() if stays_inside(read.file)]

    def changed(self, only_beside: bool = False) -> Iterator[tuple[str, str]]:
        """The names and today's digests. A file that is gone from elsewhere may have been a temporary one."""
        for read in (read for read in self._counting() if stays_inside(read.file) or not only_beside):
            now = self.digest_now(self._beside / read.file)
            if now != read.digest and (now != ABSENT or (stays_inside(read.file) and not read.made)):
                yield read.file, now


def is_listing(file: Path) -> bool:
    return "*" in str(file) and not file.exists()


def pattern_of(listing: Path) -> str:
    """The listing as a pattern for `glob`, which must not take brackets in a folder's name for a choice."""
    start, star, rest = str(listing).partition("*")
    return glob.escape(start) + star + rest


def digest_now(file: Path, leaving_out: Path | None = None) -> str:
    if is_listing(file):
        found = glob.glob(pattern_of(file), recursive=True)  # noqa: PTH207 - Path.glob also gives hidden files
        if leaving_out:
            found = [name for name in found if not Path(name).resolve().is_relative_to(leaving_out)]
        return digest(sorted(name[str(file).index("*") :] for name in found if "__pycache__" not in name))
    return content_digest(file) if file.is_file() else ABSENT


def unlisted_files(
    store: StorePaths | None, name: str, source: Path, named: NamedFiles, listed: list[Path]
) -> NamedFiles:
    """The named files without those that are `listed`, or that the plug-in was seen to write."""

    def counts(file: Path) -> bool:
        is_written = store is not None and Reads(store, name, "", source).written_mark(file).exists()
        return not is_written and not is_covered(file, listed)

    return NamedFiles(list(filter(counts, named.certain)), list(filter(counts, named.possible)))


def fingerprint_as_read(store: StorePaths | None, name: str, fingerprint: str, source: Path, in_doubt: bool) -> str:
    """The fingerprint, or one that is derived from it if a file has changed since the plug-in read it.

    `in_doubt` says that a release which noted nothing may have stored results of other files than today's.
    """
    if store is None:
        return fingerprint
    reads, afresh = partial(Reads, store, name, source=source), digest(fingerprint, "afresh")
    if reads(afresh).folder.exists() or (in_doubt and not reads(fingerprint).folder.exists()):
        fingerprint = afresh
    while changed := dict(reads(fingerprint).changed()):
        fingerprint = digest(fingerprint, changed)
    return fingerprint


def as_read(code: PluginCode, store: StorePaths | None, in_doubt: bool) -> PluginCode:
    """A task or a metric under its `fingerprint_as_read`."""
    chosen = fingerprint_as_read(store, code.name, code.fingerprint, Path(code.source), in_doubt)
    if chosen == code.fingerprint:
        return code
    return code.model_copy(update={"fingerprint": chosen, "code": code.fingerprint})


def _parsed(entry: Path) -> Read | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        content = json.loads(entry.read_bytes())
        return Read(str(content["file"]), content["digest"], bool(content["made"]))
    return None
