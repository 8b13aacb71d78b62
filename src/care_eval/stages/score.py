"""Filtering and scoring the cells of one model, task and seed."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from care_eval.metrics.mauve_score import import_without_networks
from care_eval.models.downloads import resolved_revision
from care_eval.models.gpu_turns import gpu_turn
from care_eval.stages.cell_scores import CellScorer, samples_hash
from care_eval.stages.context_notes import context_notes
from care_eval.stages.job import Progress, log
from care_eval.stages.scorers import Scorers
from care_eval.store.files import read_if_whole, read_table, write_table
from care_eval.store.locks import locked
from care_eval.store.manifests import read_manifest, write_manifest
from care_eval.store.revisions import require_same_revisions
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.protocol import MAUVE_MIN_TEXTS
from care_eval.study.specs import Cell, ScoreShard, Shard


def score_in_own_process(layout: Layout, shard: ScoreShard, **options: Any) -> None:
    """Score the shard's cells, importing mauve-text the quick way if they need it."""
    if shard.prompts.corpus.info.kind == "prefix" and shard.prompts.samples >= MAUVE_MIN_TEXTS:
        import_without_networks()
    score_shard(layout, shard, **options)


def score_shard(layout: Layout, shard: ScoreShard, manifest: Path, run_code: bool = False) -> None:
    """Score the shard's cells that have no score yet, and list them all in its manifest."""
    store, scoring = layout.store, shard.scoring
    cells, budgets = generated_for(shard, store)
    revisions = {role: resolved_revision(getattr(scoring, role), store) for role in ("evaluator", "featurizer")}
    scorers = Scorers(scoring.evaluator, scoring.featurizer, store, run_code)
    scorer, progress, scored = CellScorer(shard, store, scorers), Progress("score", shard.stem, len(cells)), 0
    readings: set[str] = set()
    notes = context_notes(shard, store)

    networks = any(model.source is not None for model in (scoring.evaluator, scoring.featurizer))
    with locked(store.lock(f"score-{shard.prompts.key}-{scoring.key}"), shard.stem), gpu_turn(needed=networks):
        for number, cell in enumerate(cells, start=1):
            samples, provenance = read_table(store.samples(cell))
            path = store.scores(cell, scoring)
            stored = read_if_whole(path)
            if stored is not None and _is_current(*stored, samples, store):
                made = stored[1]
                require_same_revisions(path, made["revisions"], revisions)
            else:
                row = scorer.row(cell, samples, provenance["runtimes"])
                row["notes"] = "; ".join(filter(None, [row["notes"], *notes]))
                made = {
                    "settings": {**provenance["settings"], **scoring.model_dump(mode="json")},
                    "revisions": provenance["revisions"] | revisions,
                    "readings": {store.relative(file): sha256(file) for file in scorer.readings},
                }
                write_table(path, _one_row(row), made)
                scored += 1
            readings.update(made["readings"])
            progress.update(number)

    log.info("%d of %d cells scored.", scored, len(cells))
    scores = [store.scores(cell, scoring) for cell in cells]
    details = {"shard": shard.to_json(), "cells": len(cells), "cells_scored": scored, "budgets": budgets}
    details["notes"] = notes
    write_manifest(manifest, store, scores + [store.inside(file) for file in sorted(readings)], details)


def generated_for(shard: ScoreShard, store: StorePaths) -> tuple[list[Cell], list[dict[str, Any]]]:
    """The cells, and the budgets that they serve, each with its cell's place among them."""
    generated = [read_manifest(store.manifest("generate", stem), store)[1] for stem in shard.shards]
    # Another shard's budget may have led to the same cell.
    cells: dict[str, Cell] = {}
    budgets, by_steps = [], set()
    for details in generated:
        held = {cell.key: cell for cell in Shard.model_validate_json(details["shard"]).cells}
        cells |= held
        own = details.get("budgets", [])
        found_only = {budget["cell"] for budget in own if not budget["by_steps"]}
        by_steps |= held.keys() - found_only
        budgets += own
    places = {key: place for place, key in enumerate(cells)}
    budgets = [budget | {"cell": places[budget["cell"]], "by_steps": budget["cell"] in by_steps} for budget in budgets]
    return list(cells.values()), budgets


def _is_current(row: pa.Table, provenance: dict[str, Any], samples: pa.Table, store: StorePaths) -> bool:
    # A cell that was computed anew on another device may hold other samples under the same name.
    same_samples = row["samples_hash"][0].as_py() == samples_hash(samples)
    readings = {store.inside(file): digest for file, digest in provenance["readings"].items()}
    return same_samples and all(file.exists() and sha256(file) == digest for file, digest in readings.items())


def _one_row(row: dict[str, Any]) -> pa.Table:
    """Only numbers can be missing."""
    return pa.table({name: pa.array([value], pa.float64() if value is None else None) for name, value in row.items()})
