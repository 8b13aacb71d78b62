"""Finding and removing stored cells. Forcing a rule does not recompute a cell; this does."""

import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from care_eval.store.files import read_if_whole
from care_eval.store.locks import locked
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.layout import StorePaths


def matching_files(store: StorePaths, wanted: Mapping[str, Collection[Any]]) -> list[Path]:
    """The files of whole cells, and the folders of unfinished ones, whose columns have the `wanted` values."""
    found: dict[Path, None] = {}
    for folder in ("samples", "parts"):
        for file in sorted((store.root / folder).rglob("*.parquet")):
            if (stored := read_if_whole(file)) is None:
                continue
            cell = OPTIONAL | stored[0].slice(0, 1).to_pylist()[0]
            if all(cell[column] in values for column, values in wanted.items()):
                found[file if folder == "samples" else file.parent] = None
    return list(found)


def evict(store: StorePaths, path: Path) -> None:
    """The next run finds the cell missing from its manifest, and makes it and its scores again."""
    key = path.stem.rpartition("-")[2]
    with locked(store.lock(key), str(path)):
        if path.is_dir():
            shutil.rmtree(path)
            return
        path.unlink(missing_ok=True)
        scores = store.root / "scores" / path.relative_to(store.root / "samples").parent
        for file in scores.glob(f"*-{key}-*.parquet"):
            file.unlink(missing_ok=True)
