"""A cell's samples: saved a batch at a time, and joined when the cell is whole."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from care_eval.errors import UserError
from care_eval.store.files import read_if_whole, read_table, write_table
from care_eval.store.format1 import stored_settings
from care_eval.store.revisions import require_same_revisions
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
        **dict.fromkeys(("query_rows", "key_rows", "head_rows", "edits", "blocks"), pa.int64()),
        **dict.fromkeys(("flops", "tokens_per_forward"), pa.float64()),
    }
)


class CellWriter:
    """Use under the cell's lock."""

    def __init__(self, store: StorePaths, cell: Cell, revisions: Mapping[str, str]) -> None:
        if (version := other_version(cell)) is not None:
            raise UserError(f"This job was planned for {version}. Start the study again.")
        self.cell = cell
        self._path, self._parts = store.samples(cell), store.parts(cell)
        self._revisions = dict(revisions)
        self._saved: set[int] = set()
        for part in self._parts.glob("*.parquet"):
            stored = read_if_whole(part)
            if stored is None:
                part.unlink()
                continue
            require_same_revisions(part, stored[1]["revisions"], revisions)
            self._saved.update(stored[0]["prompt_id"].to_pylist())

    def lacks(self, prompt_id: int) -> bool:
        return prompt_id not in self._saved

    def save(self, rows: Sequence[Mapping[str, Any]], runtime: Mapping[str, str]) -> None:
        ids = [row["prompt_id"] for row in rows]
        table = pa.Table.from_pylist([{**self.cell.columns, **row} for row in rows], SAMPLE_SCHEMA)
        table = table.drop_columns([name for name in OPTIONAL if name not in self.cell.columns])
        provenance = {"revisions": self._revisions, "runtime": runtime}
        write_table(self._parts / f"{digest(ids)}.parquet", table, provenance)
        self._saved.update(ids)

    def join(self, prompt_ids: Sequence[int]) -> None:
        """Write the cell's file with its rows in the order of the prompts, and drop the parts."""
        parts = [read_table(part) for part in sorted(self._parts.glob("*.parquet"))]
        table = pa.concat_tables((rows for rows, _ in parts), promote_options="default")
        row_of = {prompt_id: row for row, prompt_id in enumerate(table["prompt_id"].to_pylist())}
        runtimes = {digest(provenance["runtime"]): provenance["runtime"] for _, provenance in parts}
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
