"""What the store holds of a cell under other numbers of samples.

A sample depends on its prompt's id and tokens, and on neither the other prompts nor their number. So it is the same in
all cells whose keys differ only by `samples`, wherever their stored prompts agree. That is compared, and not assumed: a
corpus that runs short is packed in another way, and overlong prompts are cut only while they are few.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from care_eval.store.files import DamagedFile, read_if_whole, read_table
from care_eval.store.format1 import stored_runtimes
from care_eval.store.samples import CellWriter, is_generated, known_cell, saved_rows, saved_tables
from care_eval.study.bounds import TRACED_SAMPLES
from care_eval.study.cells import Cell
from care_eval.study.layout import StorePaths
from care_eval.study.shards import Shard
from care_eval.study.specs import PromptSet
from care_eval.tasks.prompts import Prompt, Prompts


class OtherSize(NamedTuple):
    declared: PromptSet
    #: Its stored prompts, by their ids.
    prompts: dict[int, Prompt]


def other_sizes(store: StorePaths, own: PromptSet) -> list[OtherSize]:
    """The stored sets of prompts that differ from `own` in nothing but the number of samples. The largest is first."""
    found, own_file = [], store.prompts(own.stem)
    for file in {*own_file.parent.glob(f"seed{own.seed}-*.parquet")} - {own_file}:
        with suppress(DamagedFile, KeyError):
            declared = own.changed(samples=read_table(file)[1]["settings"]["samples"])
            if store.prompts(declared.stem) == file:
                found.append(OtherSize(declared, {prompt.prompt_id: prompt for prompt in Prompts.load(file).prompts}))
    return sorted(found, key=lambda other: -other.declared.samples)


class Lender:
    """Gives a job the samples and likelihoods that it need not compute."""

    def __init__(self, store: StorePaths, shard: Shard, prompts: Prompts) -> None:
        own = shard.prompts
        self._store, self._prompts, self._others = store, prompts, other_sizes(store, own)
        self.traced = {prompt.prompt_id for prompt in prompts.prompts[:TRACED_SAMPLES]}
        # Figures draw the traces of texts. None draws an answer's, so that is not worth loading a model for.
        self._needing_traces = set() if own.corpus.info.asks else self.traced
        self._has_flops_budget = any(cell.limit.unit == "flops" for cell in shard.work)

    def lend(self, writer: CellWriter, wanted: Sequence[Prompt]) -> None:
        """Saves those of the `wanted` samples that are stored under another size as parts of the writer's cell."""
        # Earlier releases did not store all counts, and these decide whether a budget is met.
        needed = ["flops"] if self._has_flops_budget else []
        needed += ["plugin_flops"] if writer.cell.strategy.plugin else []
        for other in self._others:
            same = {prompt.prompt_id for prompt in wanted if _reads_alike(prompt, other.prompts.get(prompt.prompt_id))}
            for table, provenance in saved_tables(self._store, replace(writer.cell, prompts=other.declared)):
                lacking = pa.array(filter(writer.lacks, same), pa.int64())
                rows = list(self._as_own(table.filter(pc.is_in(table["prompt_id"], lacking)), needed))
                if rows and provenance["revisions"] == self._prompts.revisions:
                    writer.save(rows, *stored_runtimes(provenance))

    def _as_own(self, samples: pa.Table, needed: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Items are kept in their file's order, so the first ten, which are traced, change with their number."""
        for row in samples.to_pylist():
            if any(row.get(count) is None for count in needed):
                continue
            if row["prompt_id"] not in self.traced:
                yield row | {"trace": None, "events": None}
            elif row["trace"] is not None or row["prompt_id"] not in self._needing_traces:
                yield row

    def likelihoods(self, draws: int) -> dict[int, dict[str, Any]]:
        """The stored rows, by prompt id. An item's endings are in its `reference`, so all of its prompt must agree."""
        found: dict[int, dict[str, Any]] = {}
        for other in self._others:
            same = {each.prompt_id for each in self._prompts.prompts if each == other.prompts.get(each.prompt_id)}
            files = self._store.choices(other.declared, draws, len(other.prompts))
            for table, provenance in filter(None, map(read_if_whole, files)):
                if provenance["revisions"] == self._prompts.revisions:
                    found |= {row["prompt_id"]: row for row in table.to_pylist() if row["prompt_id"] in same}
        return found


def _reads_alike(prompt: Prompt, other: Prompt | None) -> bool:
    return other is not None and (prompt.prefix, prompt.prefix_ids) == (other.prefix, other.prefix_ids)


class Held(NamedTuple):
    """How many of a cell's samples are stored, and how many are still to be generated."""

    stored: int
    lacking: int


def held_samples(store: StorePaths, cells: Sequence[Cell]) -> dict[str, Held]:
    """By the cell's key. The prompts need not be stored yet, so a smaller set is taken to be part of a larger one."""
    held, sizes = {}, {}
    for cell in cells:
        if cell.prompts.key not in sizes:
            others = other_sizes(store, cell.prompts)
            sizes[cell.prompts.key] = others, _count_of_prompts(store, cell.prompts, others)
        others, total = sizes[cell.prompts.key]
        stored = total if is_generated(store, cell) else _count_of_saved(store, cell, others, total)
        held[cell.key] = Held(stored, total - stored)
    return held


def _count_of_prompts(store: StorePaths, own: PromptSet, others: Sequence[OtherSize]) -> int:
    if stored := read_if_whole(store.prompts(own.stem)):
        return stored[0]["role"].to_pylist().count("prompt")
    # A set with fewer prompts than it asked for has all that there are.
    exhausted = (len(other.prompts) for other in others if len(other.prompts) < other.declared.samples)
    return min([own.expected_samples, *exhausted])


def _count_of_saved(store: StorePaths, cell: Cell, others: Sequence[OtherSize], total: int) -> int:
    own = known_cell(store, cell)
    ids = set(saved_rows(store, own, ())) if own else set()
    # A search that reads the model's predictions may lead elsewhere on other prompts.
    for other in others if own or not cell.needs_model else ():
        if theirs := known_cell(store, replace(own or cell, prompts=other.declared)):
            saved = saved_rows(store, theirs, ())
            if len(other.prompts) <= total:
                ids.update(saved)
            elif len(saved) == len(other.prompts):
                return total
    return min(total, len(ids))
