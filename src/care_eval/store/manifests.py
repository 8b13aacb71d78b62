"""Manifests: the declared output of a job, listing the stored files that it vouches for."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from care_eval.store.files import DamagedFile, is_stamped, read_json, write_json
from care_eval.store.ownership import remove
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import StorePaths


def write_manifest(path: Path, store: StorePaths, files: Sequence[Path], details: Mapping[str, Any]) -> None:
    entries = [
        {"path": store.relative(file), "sha256": sha256(file), "bytes": stat.st_size, "mtime_ns": stat.st_mtime_ns}
        for file, stat in ((file, file.stat()) for file in files)
    ]
    write_json(path, {**details, "files": entries})


def read_manifest(path: Path, store: StorePaths, *, trust_times: bool = False) -> tuple[list[Path], dict[str, Any]]:
    """The listed files and the details. A manifest whose files changed is removed, so that its job reruns."""
    try:
        return check_manifest(path, store, trust_times)
    except DamagedFile:
        remove(path, is_stamped)
        raise


def check_manifest(path: Path, store: StorePaths, trust_times: bool = False) -> tuple[list[Path], dict[str, Any]]:
    """As `read_manifest`, but removes nothing."""
    manifest = read_json(path)
    try:
        return [_unchanged(store.inside(entry["path"]), entry, trust_times) for entry in manifest["files"]], manifest
    except (KeyError, TypeError) as error:
        raise DamagedFile(path, error) from None


def job_notes(manifests: Iterable[Path]) -> list[str]:
    """What finished jobs had to say, such as counts of what they left out; each once."""
    notes = (note for path in filter(Path.exists, manifests) for note in read_json(path).get("notes", ()))
    return list(dict.fromkeys(notes))


def _unchanged(file: Path, entry: Mapping[str, Any], trust_times: bool) -> Path:
    if file.is_file():
        stat = file.stat()
        untouched = trust_times and (stat.st_size, stat.st_mtime_ns) == (entry["bytes"], entry["mtime_ns"])
        if untouched or sha256(file) == entry["sha256"]:
            return file
    raise DamagedFile(file, "it is not the file that its manifest lists")
