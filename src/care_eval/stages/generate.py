"""Assembling a shard's cells from stored samples, and generating the others with one load of the model."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

from care_eval.errors import UserError
from care_eval.events import JobProgress, log, tell
from care_eval.models.devices import release_memory
from care_eval.models.downloads import resolved_revision
from care_eval.models.generators import Generator, load_generator
from care_eval.models.resources import gpu_turn
from care_eval.stages.batches import ShardRun
from care_eval.stages.failures import CellsFailed, Failures, failures_in
from care_eval.stages.find_steps import COUNTS, search_budget
from care_eval.stages.listings import list_piece, list_samples, prompts_of
from care_eval.stages.reuse import Lender
from care_eval.store.files import read_json
from care_eval.store.hub import require_same_revisions
from care_eval.store.locks import locked, shared
from care_eval.store.samples import CellWriter, is_stored, known_cell, least_if_unmet, save_search, saved_rows
from care_eval.study.cells import Cell
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import Piece, Shard
from care_eval.tasks.prompts import Prompt

# Each cell in hand keeps a lock file open, or two in a piece, and a process may be allowed as few as 256.
_OPEN_LOCKS = 200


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
    shard, store, failures = replace(shard, piece=piece or shard.piece), layout.store, Failures(failed)
    job = _Job(store, shard, failures, batch_size, cache_mb)
    try:
        job.estimate_likelihoods()
        job.meet_budgets()
        if shard.stage != "search":
            job.fill_cells()
    finally:
        job.leave_gpu()

    log.info("%(cells_computed)d cells computed; %(passes_run)d passes run for an NFE of %(nfe)d.", job.counts)
    tell(stage="generate", job=shard.stem, share=1)
    items, details = len(job.prompts.prompts), {**job.counts, **job.timing}
    if not shard.finishes_cells:
        list_piece(store, shard, manifest, items, failures, details)
    elif lost := list_samples(store, shard, manifest, items, _with_pieces(store, shard, failures), details):
        raise CellsFailed(lost, among=len(shard.work))


def _with_pieces(store: StorePaths, shard: Shard, own: Failures) -> Failures:
    """A join names the causes that the other jobs met. A search knows why a budget failed, and a piece does not."""
    if shard.piece is None:
        return own
    manifests = filter(Path.exists, (store.manifest("generate", stem) for stem in reversed(shard.piece.after)))
    return Failures({failure["key"]: failure["cause"] for failure in failures_in(map(read_json, manifests))})


class _Job:
    """It loads its model when that is first needed, and keeps it until it must wait for a lock."""

    def __init__(
        self, store: StorePaths, shard: Shard, failures: Failures, batch_size: int | None, cache_mb: int | None
    ) -> None:
        self._store, self._shard, self._failures, self._sizes = store, shard, failures, (batch_size, cache_mb)
        self.prompts, current = prompts_of(shard, store), {"model": resolved_revision(shard.prompts.model, store)}
        require_same_revisions(store.prompts(shard.prompts.stem), self.prompts.revisions, current)
        self._lender, self._turn = Lender(store, shard, self.prompts), ExitStack()
        self._generator: Generator | None = None
        self.counts: Counter[str] = Counter(cells_computed=0, nfe=0, passes_run=0)
        self.timing: dict[str, Any] = {}

    def _model(self, chat: bool = True) -> Generator:
        if self._generator is None:
            self._turn.enter_context(gpu_turn(self._shard.prompts.model.source is not None))
            longest = max(len(prompt.prefix_ids) for prompt in self.prompts.prompts)
            self._generator = load_generator(self._shard.prompts, self._store, longest, chat=False)
        return self._generator.ready(chat)

    def leave_gpu(self) -> None:
        """Call it before waiting for a lock: whoever holds that may be waiting for this job's GPU."""
        was_loaded, self._generator = self._generator is not None, None
        # The next job may take the GPU as soon as the turn ends.
        if was_loaded and torch.cuda.is_initialized():
            release_memory()
        self._turn.close()

    def estimate_likelihoods(self) -> None:
        shard, estimate = self._shard, self._shard.prompts.corpus.info.estimate
        if estimate and shard.likelihood_draws and shard.stage in ("whole", "piece"):
            known = self._lender.likelihoods(shard.likelihood_draws)
            estimate(shard, self.prompts, self._store, known, lambda: self._model(chat=False))

    def meet_budgets(self) -> None:
        store = self._store
        for cell in (cell for cell in self._shard.searched if cell not in self._failures):
            with locked(store.lock(cell.key), cell.stem, self.leave_gpu), self._failures.of(cell):
                if known_cell(store, cell) is None and least_if_unmet(store, cell) is None:
                    save_search(store, cell, search_budget(cell, self.prompts.prompts, store, self._try_on))

    def _try_on(self, cell: Cell, pilot: Sequence[Prompt], into: StorePaths) -> list[dict[str, Any]]:
        """These samples are saved and kept as any others, so neither this search nor a later one repeats them."""
        with self._in_hand([cell], into) as writers:
            # A scratch store is for counts that the stored samples lack, so it borrows none of those.
            # How long a search takes is not known beforehand.
            self._fill(writers, pilot, math.inf, borrows=into == self._store)
            rows = saved_rows(into, cell, COUNTS)
        if cell in self._failures:
            raise UserError(self._failures.entry(cell)["cause"])
        return [rows[prompt.prompt_id] for prompt in pilot]

    def fill_cells(self) -> None:
        shard, store, revisions = self._shard, self._store, self.prompts.revisions
        known = filter(None, (known_cell(store, cell) for cell in shard.work if cell not in self._failures))
        cells = Shard.of(shard.prompts, list(known)).cells
        missing = [cell for cell in cells if cell not in self._failures and not is_stored(store, cell, revisions)]
        ids, at_once = [prompt.prompt_id for prompt in self.prompts.prompts], _OPEN_LOCKS // (2 if shard.piece else 1)
        wanted = _prompts_of_job(shard, self.prompts.prompts)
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
        if steps := sum(writer.cell.steps * writer.lacks(prompt.prompt_id) for writer in writers for prompt in wanted):
            generator, started = self._model(), time.monotonic()
            progress = JobProgress("generate", self._shard.stem, steps + later_steps)
            run = ShardRun(generator, writers, self._lender.traced, self._failures, progress)
            self.counts.update(run.fill(wanted, *self._sizes))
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
                    held.enter_context(shared(store.lock(cell.key), self.leave_gpu))
                    name = f"{cell.key}-{piece.name}"
                held.enter_context(locked(store.lock(name), cell.stem, self.leave_gpu))
            yield [CellWriter(store, cell, revisions) for cell in cells if not is_stored(store, cell, revisions)]


def _prompts_of_job(shard: Shard, prompts: Sequence[Prompt]) -> Sequence[Prompt]:
    """A piece decodes prompts of similar lengths, and all pieces about as many tokens."""
    if (piece := shard.piece) is None:
        return prompts
    if piece.stage != "piece":
        return []
    ranked = sorted(prompts, key=lambda prompt: len(prompt.prefix_ids))
    ends = list(accumulate(len(prompt.prefix_ids) + shard.prompts.generate_tokens for prompt in ranked))
    return [each for each, end in zip(ranked, ends, strict=True) if (end - 1) * piece.of // ends[-1] == piece.number]
