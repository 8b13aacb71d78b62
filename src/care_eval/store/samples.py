"""A cell's files: its samples, which are saved a batch at a time, and what a job has found for its budget."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from care_eval.errors import UserError
from care_eval.store.files import is_whole, json_if_whole, read_if_whole, read_table, write_json, write_table
from care_eval.store.format1 import stored_runtimes, stored_settings
from care_eval.store.hub import require_same_revisions
from care_eval.store.locks import locked
from care_eval.study.cells import Cell, other_version
from care_eval.study.declarations.axis import CELL_COLUMNS, OPTIONAL
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths

_EVENT = pa.struct({"step": pa.int64(), "action": pa.string(), "position": pa.int64(), "token": pa.int64()})
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}
SAMPLE_SCHEMA = pa.schema(
    {
        **{name: _TYPES[kind] for name, kind in CELL_COLUMNS.items()},
        "prompt_id": pa.int64(),
        "prefix": pa.string(),
        "text": pa.string(),
        "canvas_text": pa.string(),
        "token_ids": pa.list_(pa.int64()),
        "text_tokens": pa.int64(),
        "nfe": pa.int64(),
        "remasks": pa.int64(),
        "steps_used": pa.int64(),
        "tokens_processed": pa.int64(),
        "trace": pa.list_(pa.string()),
        "events": pa.list_(_EVENT),
        # Null in a sample that was stored without them. FLOPs can pass an int64.
        **dict.fromkeys(
            ("query_rows", "key_rows", "head_rows", "edits", "blocks", "recommits", "restores"), pa.int64()
        ),
        **dict.fromkeys(("flops", "tokens_per_forward", "plugin_flops", "plugin_share"), pa.float64()),
    }
)


class CellWriter:
    """Saves samples as parts, by prompt. Use under the cell's lock, which may be shared until `join`."""

    def __init__(self, store: StorePaths, cell: Cell, revisions: Mapping[str, str]) -> None:
        if (version := other_version(cell)) is not None:
            raise UserError(f"This job was planned for {version}. Start the study again.")
        self.cell = cell
        self._path, self._parts = store.samples(cell), store.parts(cell)
        self._revisions = dict(revisions)
        self._saved: set[int] = set()
        for part in self._parts.glob("*.parquet"):
            if stored := read_if_whole(part):
                require_same_revisions(part, stored[1]["revisions"], revisions)
                self._saved.update(stored[0]["prompt_id"].to_pylist())
            else:
                part.unlink(missing_ok=True)

    def lacks(self, prompt_id: int) -> bool:
        return prompt_id not in self._saved

    def save(self, rows: Sequence[Mapping[str, Any]], *runtimes: Mapping[str, str]) -> None:
        ids = [row["prompt_id"] for row in rows]
        table = pa.Table.from_pylist([{**row, **self.cell.columns} for row in rows], SAMPLE_SCHEMA)
        table = table.drop_columns([name for name in OPTIONAL if name not in self.cell.columns])
        provenance = {"revisions": self._revisions, "runtimes": runtimes}
        write_table(self._parts / f"{digest(ids)}.parquet", table, provenance)
        self._saved.update(ids)

    def join(self, prompt_ids: Sequence[int]) -> None:
        """Write the cell's file with its rows in the order of the prompts, and drop the parts."""
        parts = [read_table(part) for part in sorted(self._parts.glob("*.parquet"))]
        table = pa.concat_tables((rows for rows, _ in parts), promote_options="default")
        row_of = {prompt_id: row for row, prompt_id in enumerate(table["prompt_id"].to_pylist())}
        runtimes = {digest(runtime): runtime for _, provenance in parts for runtime in stored_runtimes(provenance)}
        write_table(
            self._path,
            table.take([row_of[prompt_id] for prompt_id in prompt_ids]).combine_chunks(),
            {"settings": stored_settings(self.cell), "revisions": self._revisions, "runtimes": list(runtimes.values())},
        )
        shutil.rmtree(self._parts, ignore_errors=True)


def is_stored(store: StorePaths, cell: Cell, revisions: Mapping[str, str]) -> bool:
    stored = read_if_whole(store.samples(cell))
    if stored is not None:
        # Left behind if a job was killed just after joining them.
        shutil.rmtree(store.parts(cell), ignore_errors=True)
        require_same_revisions(store.samples(cell), stored[1]["revisions"], revisions)
    return stored is not None


def saved_files(store: StorePaths, cell: Cell) -> list[Path]:
    """The cell's file, or else the parts that it has so far."""
    return [store.samples(cell)] if is_whole(store.samples(cell)) else sorted(store.parts(cell).glob("*.parquet"))


def saved_tables(store: StorePaths, cell: Cell) -> Iterator[tuple[pa.Table, dict[str, Any]]]:
    """The rows and the provenance of those of its `saved_files` that are undamaged."""
    return filter(None, map(read_if_whole, saved_files(store, cell)))


def saved_rows(store: StorePaths, cell: Cell, columns: Sequence[str]) -> dict[int, dict[str, Any]]:
    """The samples that a cell has so far, whether it is whole or not, by their prompt's id."""
    tables = (table for table, _ in saved_tables(store, cell))
    present = (table.select([c for c in ("prompt_id", *columns) if c in table.column_names]) for table in tables)
    return {row["prompt_id"]: dict.fromkeys(columns) | row for table in present for row in table.to_pylist()}


def read_scored_samples(store: StorePaths, file: str, scored_hash: str) -> pa.Table:
    """Behind a row of a cells table. A cell that was computed anew on another device may hold others by now."""
    samples = read_table(path := store.inside(file))[0]
    if samples_hash(samples) != scored_hash:
        raise UserError(f"{path} holds other samples than the tables rest on. Run the study again.")
    return samples


def canvas_texts(samples: pa.Table) -> list[str]:
    """Each whole canvas without its special tokens, which is stored only where it is not `text`."""
    texts = samples["text"].to_pylist()
    whole = samples["canvas_text"].to_pylist() if "canvas_text" in samples.column_names else texts
    return [text if canvas is None else canvas for text, canvas in zip(texts, whole, strict=True)]


def samples_hash(samples: pa.Table) -> str:
    return digest(samples["prompt_id"].to_pylist(), samples["token_ids"].to_pylist())


def save_search(store: StorePaths, cell: Cell, found: Mapping[str, Any]) -> None:
    write_json(store.budget(cell), {"settings": stored_settings(cell), **found})


def stored_search(store: StorePaths, cell: Cell) -> dict[str, Any]:
    """What a job has found for the cell's budget, if any has.

    That is the `steps` or the `dial`, and whether it is `saturated`: no other would spend the rest of the budget. For a
    budget that cannot be met, it is the `least` that the strategy costs.
    """
    return json_if_whole(store.budget(cell)) if cell.limit.is_budget else {}


def least_if_unmet(store: StorePaths, cell: Cell) -> float | None:
    return stored_search(store, cell).get("least")


def known_cell(store: StorePaths, cell: Cell) -> Cell | None:
    """None for a budget whose steps have not been found yet, or that cannot be met."""
    if not cell.limit.is_budget:
        return cell
    found = stored_search(store, cell)
    if not {"dial" if cell.searched_dial else "steps", "saturated"} <= found.keys():
        return None
    return cell.dialled(found["dial"]) if cell.searched_dial else cell.at(found["steps"])


def is_generated(store: StorePaths, cell: Cell) -> bool:
    """Whether nothing is left to generate, which is also so for a budget that cannot be met."""
    if (known := known_cell(store, cell)) is None:
        return least_if_unmet(store, cell) is not None
    return is_whole(store.samples(known))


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
