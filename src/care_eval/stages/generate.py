"""Assembling a shard's cells from stored samples, and generating the others with one load of the model."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

from care_eval.errors import UserError
from care_eval.events import log, tell
from care_eval.models.devices import release_memory
from care_eval.models.downloads import resolved_revision
from care_eval.models.generators import Generator, load_generator
from care_eval.models.resources import gpu_turn
from care_eval.stages.batches import ShardRun
from care_eval.stages.failures import CellsFailed, Failures
from care_eval.stages.find_steps import COUNTS, find_steps
from care_eval.stages.listings import failures_before, list_piece, list_samples
from care_eval.stages.reuse import Lender
from care_eval.store.hub import require_same_revisions
from care_eval.store.locks import locked, shared
from care_eval.store.manifests import read_manifest
from care_eval.store.samples import CellWriter, is_stored, known_cell, saved_rows
from care_eval.study.bounds import TRACED_SAMPLES
from care_eval.study.cells import Cell
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import Piece, Shard
from care_eval.tasks.prompts import Prompt, Prompts

# Each cell in hand keeps a lock file open, or two in a piece, and a process may be allowed as few as 256.
_OPEN_LOCKS = 200


class LoadedModel:
    """A job's model, which is loaded when it is first needed and kept for the job's later parts.

    Call `leave` before waiting for a lock: whoever holds that may be waiting for this job's GPU.
    """

    def __init__(self, load: Callable[[], Generator], needs_gpu: bool) -> None:
        """`load` must leave the chat template to `model`."""
        self._load, self._needs_gpu, self._turn = load, needs_gpu, ExitStack()
        self._generator: Generator | None = None

    @contextmanager
    def model(self, chat: bool = True) -> Iterator[Generator]:
        if self._generator is None:
            self._turn.enter_context(gpu_turn(self._needs_gpu))
            self._generator = self._load()
        yield self._generator.ready(chat)

    def leave(self) -> None:
        was_loaded, self._generator = self._generator is not None, None
        # The next job may take the GPU as soon as the turn ends.
        if was_loaded and torch.cuda.is_initialized():
            release_memory()
        self._turn.close()


def generate_shard(
    layout: Layout,
    shard: Shard,
    manifest: Path,
    batch_size: int | None = None,
    cache_mb: int | None = None,
    failed: Mapping[str, str] | None = None,
    piece: Piece | None = None,
) -> None:
    """Generate the samples of a shard that the store lacks, or a `piece` of that, and write the job's manifest.

    A cell that fails stops no other, and is raised at the end. `failed` has the causes, by key, of cells to leave out.
    """
    shard, store = replace(shard, piece=piece or shard.piece), layout.store
    job = _Job(store, shard, Failures(failed), batch_size, cache_mb)
    try:
        job.estimate_likelihoods()
        find_steps(shard, job.prompts.prompts, store, job.try_on, job.loaded.leave, job.failures)
        if shard.stage != "search":
            job.fill_cells()
    finally:
        job.loaded.leave()

    log.info("%(cells_computed)d cells computed; %(passes_run)d passes run for an NFE of %(nfe)d.", job.counts)
    items, details, lost = len(job.prompts.prompts), {**job.counts, **job.timing}, []
    if shard.finishes_cells:
        failures = failures_before(store, shard.piece) if shard.piece else job.failures
        lost = list_samples(store, shard, manifest, items, failures, details)
    else:
        list_piece(store, shard, manifest, items, job.failures, details)
    tell(stage="generate", job=shard.stem, share=1)
    if lost:
        raise CellsFailed(lost, among=len(shard.work))


class _Job:
    def __init__(
        self, store: StorePaths, shard: Shard, failures: Failures, batch_size: int | None, cache_mb: int | None
    ) -> None:
        self._store, self._shard, self.failures, self._sizes = store, shard, failures, (batch_size, cache_mb)
        file, model = read_manifest(store.manifest("prompts", shard.prompts.stem), store)[0][0], shard.prompts.model
        self.prompts = Prompts.load(file)
        require_same_revisions(file, self.prompts.revisions, {"model": resolved_revision(model, store)})
        self._lender = Lender(store, shard, self.prompts)
        longest = max(len(prompt.prefix_ids) for prompt in self.prompts.prompts)
        self.loaded = LoadedModel(
            lambda: load_generator(shard.prompts, store, longest, chat=False), model.source is not None
        )
        self.counts: Counter[str] = Counter(cells_computed=0, nfe=0, passes_run=0)
        self.timing: dict[str, Any] = {}

    def estimate_likelihoods(self) -> None:
        shard, estimate = self._shard, self._shard.prompts.corpus.info.estimate
        if estimate and shard.likelihood_draws and shard.stage in ("whole", "piece"):
            known = self._lender.likelihoods(shard.likelihood_draws)
            estimate(shard, self.prompts, self._store, known, lambda: self.loaded.model(chat=False))

    def try_on(self, cell: Cell, pilot: Sequence[Prompt], into: StorePaths) -> list[dict[str, Any]]:
        """These samples are saved and kept as any others, so neither this search nor a later one repeats them."""
        with self._in_hand([cell], into) as writers:
            # A scratch store is for counts that the stored samples lack, so it borrows none of those.
            # How long a search takes is not known beforehand.
            self._fill(writers, pilot, math.inf, borrows=into == self._store)
            rows = saved_rows(into, cell, COUNTS)
        if cell in self.failures:
            raise UserError(self.failures.entry(cell)["cause"])
        return [rows[prompt.prompt_id] for prompt in pilot]

    def fill_cells(self) -> None:
        shard, store, revisions = self._shard, self._store, self.prompts.revisions
        known = filter(None, (known_cell(store, cell) for cell in shard.work if cell not in self.failures))
        cells = Shard.of(shard.prompts, list(known)).cells
        missing = [cell for cell in cells if cell not in self.failures and not is_stored(store, cell, revisions)]
        ids, at_once = [prompt.prompt_id for prompt in self.prompts.prompts], _OPEN_LOCKS // (2 if shard.piece else 1)
        wanted = prompts_of_job(shard, self.prompts.prompts)
        for start in range(0, len(missing), at_once):
            with self._in_hand(missing[start : start + at_once], store) as writers:
                self._fill(writers, wanted, len(wanted) * sum(cell.steps for cell in missing[start + at_once :]))
                for writer in writers if shard.finishes_cells else ():
                    if not any(map(writer.lacks, ids)):
                        writer.join(ids)
                        self.counts["cells_computed"] += 1

    def _fill(
        self, writers: Sequence[CellWriter], wanted: Sequence[Prompt], later_steps: float, borrows: bool = True
    ) -> None:
        for writer in writers if borrows else ():
            self._lender.lend(writer, wanted)
        waiting = [prompt for prompt in wanted if any(writer.lacks(prompt.prompt_id) for writer in writers)]
        if not waiting:
            return
        with self.loaded.model() as generator:
            started, traced = time.monotonic(), self.prompts.prompts[:TRACED_SAMPLES]
            run = ShardRun(generator, self._shard, writers, waiting, traced, self.failures, later_steps)
            self.counts.update(run.fill(*self._sizes))
            seconds = self.timing.get("seconds", 0) + time.monotonic() - started
            self.timing.update(seconds=seconds, device=generator.runtime["device"])

    @contextmanager
    def _in_hand(self, cells: Sequence[Cell], store: StorePaths) -> Iterator[list[CellWriter]]:
        """Locks the cells, and gives those that no other run has finished meanwhile."""
        piece, revisions = self._shard.piece, self.prompts.revisions
        with ExitStack() as held:
            # In one order for all jobs, so that two cannot wait for each other.
            for cell in sorted(cells, key=lambda cell: cell.key):
                name = cell.key
                if piece and piece.stage == "piece":
                    held.enter_context(shared(store.lock(cell.key), self.loaded.leave))
                    name = f"{cell.key}-{piece.name}"
                held.enter_context(locked(store.lock(name), cell.stem, self.loaded.leave))
            yield [CellWriter(store, cell, revisions) for cell in cells if not is_stored(store, cell, revisions)]


def prompts_of_job(shard: Shard, prompts: Sequence[Prompt]) -> Sequence[Prompt]:
    """A piece decodes prompts of similar lengths, and all pieces about as many tokens."""
    if (piece := shard.piece) is None:
        return prompts
    if piece.stage != "piece":
        return []
    ranked = sorted(prompts, key=lambda prompt: len(prompt.prefix_ids))
    ends = list(accumulate(len(prompt.prefix_ids) + shard.prompts.generate_tokens for prompt in ranked))
    return [each for each, end in zip(ranked, ends, strict=True) if (end - 1) * piece.of // ends[-1] == piece.number]
