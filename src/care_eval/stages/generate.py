"""Generating a shard's missing cells with one load of the model."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from care_eval.errors import UserError
from care_eval.events import JobProgress
from care_eval.models.devices import release_memory
from care_eval.models.downloads import resolved_revision
from care_eval.models.generators import Generator, load_generator
from care_eval.models.resources import gpu_turn
from care_eval.stages.batches import ShardRun
from care_eval.stages.failures import Failures
from care_eval.stages.find_steps import COUNTS, find_steps
from care_eval.stages.job import log
from care_eval.stages.listings import list_samples
from care_eval.store.hub import require_same_revisions
from care_eval.store.locks import locked
from care_eval.store.manifests import read_manifest
from care_eval.store.samples import CellWriter, drop_pilot, is_stored, saved_rows
from care_eval.study.cells import Cell
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import Shard
from care_eval.tasks.prompts import Prompt, Prompts

# Each cell in hand keeps a lock file open, and a process may be allowed as few as 256.
_CELLS_IN_HAND = 200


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
) -> None:
    """Generate the cells of a shard that the store lacks, and list them all in its manifest.

    A cell that fails stops no other, and is raised at the end. `failed` has the causes, by key, of cells to leave out.
    """
    store, failures = layout.store, Failures(failed)
    prompts_file = read_manifest(store.manifest("prompts", shard.prompts.stem), store)[0][0]
    prompts = Prompts.load(prompts_file)
    require_same_revisions(prompts_file, prompts.revisions, {"model": resolved_revision(shard.prompts.model, store)})

    longest = max(len(prompt.prefix_ids) for prompt in prompts.prompts)
    loaded = LoadedModel(
        lambda: load_generator(shard.prompts, store, longest, chat=False), shard.prompts.model.source is not None
    )
    counts: Counter[str] = Counter(cells_computed=0, nfe=0, passes_run=0)
    timing: dict[str, Any] = {}
    pilots: dict[str, tuple[Cell, set[int]]] = {}

    def fill(writers: Sequence[CellWriter], pilot: Sequence[Prompt] = ()) -> None:
        with loaded.model() as generator:
            started = time.monotonic()
            run = ShardRun(generator, shard, writers, prompts.prompts, failures, pilot)
            counts.update(run.fill(batch_size, cache_mb))
            seconds = timing.get("seconds", 0) + time.monotonic() - started
            timing.update(seconds=seconds, device=generator.runtime["device"])

    def try_on(cell: Cell, pilot: Sequence[Prompt], into: StorePaths) -> list[dict[str, Any]]:
        # These samples are saved as any others, so a search resumes, and the cell that it finds is partly done.
        pilots.setdefault(cell.key, (cell, set()))[1].update(prompt.prompt_id for prompt in pilot)
        with ExitStack() as held:
            writers = _take_in_hand([cell], into, prompts, held, loaded)
            if any(writer.lacks(prompt.prompt_id) for writer in writers for prompt in pilot):
                fill(writers, pilot)
            rows = saved_rows(into, cell, COUNTS)
        if cell in failures:
            raise UserError(failures.entry(cell)["cause"])
        return [rows[prompt.prompt_id] for prompt in pilot]

    try:
        if shard.likelihood_draws and (estimate := shard.prompts.corpus.info.estimate):
            estimate(shard, prompts, store, lambda: loaded.model(chat=False))
        found = find_steps(shard, prompts.prompts, store, try_on, loaded.leave, failures)
        known = [*shard.cells, *(each.cell for each in found)]
        cells = Shard.of(shard.prompts, known).cells
        if not any(cell in failures for cell in shard.budget_cells):
            for key in pilots.keys() - {cell.key for cell in cells}:
                drop_pilot(store, *pilots[key])
        missing = [cell for cell in cells if cell not in failures and not is_stored(store, cell, prompts.revisions)]
        for start in range(0, len(missing), _CELLS_IN_HAND):
            with ExitStack() as held:
                writers = _take_in_hand(missing[start : start + _CELLS_IN_HAND], store, prompts, held, loaded)
                if any(writer.lacks(prompt.prompt_id) for writer in writers for prompt in prompts.prompts):
                    fill(writers)
                for writer in (writer for writer in writers if writer.cell not in failures):
                    writer.join([prompt.prompt_id for prompt in prompts.prompts])
                    counts["cells_computed"] += 1
    finally:
        loaded.leave()

    log.info("%(cells_computed)d cells computed; %(passes_run)d passes run for an NFE of %(nfe)d.", counts)
    lost = list_samples(store, shard, manifest, len(prompts.prompts), failures, {**counts, **timing})
    JobProgress("generate", shard.stem, 1).update(1)
    failures.raise_for(lost, among=len(shard.work))


def _take_in_hand(
    cells: Sequence[Cell], store: StorePaths, prompts: Prompts, held: ExitStack, loaded: LoadedModel
) -> list[CellWriter]:
    """Locks the cells, and gives those that no other run has finished meanwhile."""
    # In one order for all jobs, so that two cannot wait for each other.
    for cell in sorted(cells, key=lambda cell: cell.key):
        held.enter_context(locked(store.lock(cell.key), cell.stem, loaded.leave))
    revisions = prompts.revisions
    return [CellWriter(store, cell, revisions) for cell in cells if not is_stored(store, cell, revisions)]
