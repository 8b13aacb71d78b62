"""Copying what another store has made into this one. Each file arrives whole, and none of this store's is replaced."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.store.files import is_stamped, is_whole, read_json, read_table
from care_eval.store.locks import locked
from care_eval.store.ownership import atomic
from care_eval.store.samples import samples_hash
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths

# These hold unfinished work, or what is true only of the other's machine and jobs.
_NOT_SHARED = ("locks", "parts", "canary", "plugins", "manifests")
# A job writes each of their files under the lock of the key that ends its name.
_LOCKED = ("prompts", "samples", "budgets")


class Difference(NamedTuple):
    """Two files of one key, whose samples or whose answers to a budget differ."""

    ours: Path
    #: The copy of the other store's.
    theirs: Path


def require_same_sources(ours: StorePaths, theirs: StorePaths) -> None:
    """Cells of two commits, or of other prompts, have one key and must never be set side by side."""
    for pin, own in _on_both_sides(ours, theirs, "revisions"):
        if (other := read_json(pin)).get("commit") != (commit := read_json(own).get("commit")):
            raise UserError(
                f"Your study has {other.get('source')} at the commit {commit}, and the other at {other.get('commit')}. "
                "Their cells cannot be compared, so nothing was merged."
            )
    for prompts, own in _on_both_sides(ours, theirs, "prompts"):
        asked = (read_table(file)[0].select(["prompt_id", "prefix"]).to_pylist() for file in (prompts, own))
        if next(asked) != next(asked):
            raise UserError(f"The other study has other prompts than {own} for the same settings. Nothing was merged.")


def take_in(ours: StorePaths, theirs: StorePaths) -> list[Difference]:
    """Where both have a file, ours counts. A damaged one counts as missing."""
    differences = []
    for folder in (each.name for each in sorted(theirs.root.iterdir()) if each.name not in _NOT_SHARED):
        for file, own in _files(ours, theirs, folder):
            with locked(ours.lock(own.stem.rpartition("-")[2]), str(own)) if folder in _LOCKED else nullcontext():
                if not _is_sound(own):
                    _copy(file, own)
                elif folder in ("samples", "budgets") and (found := _result(file)) != _result(own):
                    # The name ends in no suffix of ours, so that nothing reads the file by mistake.
                    _copy(file, kept := own.with_name(f"{own.name}.merged-{found}"))
                    differences.append(Difference(own, kept))
    return differences


def _files(ours: StorePaths, theirs: StorePaths, folder: str) -> Iterator[tuple[Path, Path]]:
    """Each sound file of theirs, with its place in our store."""
    for file in sorted((theirs.root / folder).rglob("*")):
        if _is_sound(file):
            yield file, ours.inside(theirs.relative(file))


def _on_both_sides(ours: StorePaths, theirs: StorePaths, folder: str) -> Iterator[tuple[Path, Path]]:
    return ((file, own) for file, own in _files(ours, theirs, folder) if _is_sound(own))


def _is_sound(file: Path) -> bool:
    check = {".parquet": is_whole, ".json": is_stamped}.get(file.suffix)
    return check is not None and file.is_file() and check(file)


def _result(file: Path) -> str:
    """It is blind to where and when the file was made."""
    if file.suffix == ".parquet":
        return samples_hash(read_table(file)[0])
    found = read_json(file)
    return digest(found.get("steps"), found.get("dial"))


def _copy(file: Path, place: Path) -> None:
    with atomic(place, _is_sound) as temporary:
        shutil.copyfile(file, temporary)
