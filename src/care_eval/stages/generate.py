"""Generating a shard's missing cells with one load of the model."""

import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from care_eval.models.downloads import resolved_revision
from care_eval.models.generators import load_generator
from care_eval.stages.budgets import find_steps
from care_eval.stages.choices import estimate_likelihoods
from care_eval.stages.job import Progress, log
from care_eval.stages.residence import Residence
from care_eval.stages.shard_run import ShardRun
from care_eval.store.locks import locked
from care_eval.store.manifests import read_manifest, write_manifest
from care_eval.store.revisions import require_same_revisions
from care_eval.store.samples import CellWriter, is_stored
from care_eval.study.layout import Layout
from care_eval.study.specs import Shard
from care_eval.tasks.prompts import Prompts


def generate_shard(
    layout: Layout, shard: Shard, manifest: Path, batch_size: int | None = None, cache_mb: int | None = None
) -> None:
    """Generate the cells of a shard that the store lacks, and list them all in its manifest."""
    store = layout.store
    prompts_file = read_manifest(store.manifest("prompts", shard.prompts.stem), store)[0][0]
    prompts = Prompts.load(prompts_file)
    require_same_revisions(prompts_file, prompts.revisions, {"model": resolved_revision(shard.prompts.model, store)})

    longest = max(len(prompt.prefix_ids) for prompt in prompts.prompts)
    residence = Residence(
        lambda: load_generator(shard.prompts, store, longest, chat=False), shard.prompts.model.source is not None
    )
    counts: Counter[str] = Counter(cells_computed=0, nfe=0, passes_run=0)
    timing: dict[str, object] = {}
    with ExitStack() as held:
        held.callback(residence.leave)
        if shard.likelihood_draws:
            estimate_likelihoods(shard, prompts, store, lambda: residence.model(chat=False))
        found = find_steps(shard, prompts.prompts, store, residence.model, batch_size, residence.leave)
        resolved = Shard.of([*shard.cells, *(each.cell for each in found)])
        missing = [cell for cell in resolved.cells if not is_stored(store, cell, prompts.revisions)]
        # In one order for all jobs, so that two cannot wait for each other.
        for cell in sorted(missing, key=lambda cell: cell.key):
            held.enter_context(locked(store.lock(cell.key), cell.stem, residence.leave))
        missing = [cell for cell in missing if not is_stored(store, cell, prompts.revisions)]
        writers = [CellWriter(store, cell, prompts.revisions) for cell in missing]
        if any(writer.lacks(prompt.prompt_id) for writer in writers for prompt in prompts.prompts):
            with residence.model() as generator:
                started = time.monotonic()
                counts.update(ShardRun(generator, shard, writers, prompts.prompts).fill(batch_size, cache_mb))
                timing = {"seconds": time.monotonic() - started, "device": generator.runtime["device"]}
            del generator
        for writer in writers:
            writer.join([prompt.prompt_id for prompt in prompts.prompts])
            counts["cells_computed"] += 1

    log.info("%(cells_computed)d cells computed; %(passes_run)d passes run for an NFE of %(nfe)d.", counts)
    files = [*map(store.samples, resolved.cells), *map(store.budget, shard.budget_cells)]
    files += store.choices(shard.prompts, shard.likelihood_draws, len(prompts.prompts))
    declared = {cell.key for cell in shard.cells}
    budgets = [
        {"cell": cell.key, "strategy": budget.strategy, "nfe": budget.nfe, "saturated": saturated}
        | {"by_steps": cell.key in declared}
        for cell, budget, saturated in found
    ]
    write_manifest(manifest, store, files, {"shard": resolved.to_json(), "budgets": budgets, **counts, **timing})
    Progress("generate", shard.stem, 1).update(1)
