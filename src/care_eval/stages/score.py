"""Filtering and scoring the cells of one model, task and seed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from care_eval.analysis.groups import is_text
from care_eval.events import JobProgress
from care_eval.metrics.mauve_score import import_without_networks
from care_eval.metrics.scorers import Scorers
from care_eval.models.downloads import resolved_revision
from care_eval.models.resources import gpu_turn
from care_eval.stages.cell_scores import CellScorer
from care_eval.stages.failures import Failures
from care_eval.stages.job import log
from care_eval.stages.listings import generated_for, list_scores
from care_eval.store.files import read_if_whole, read_table, write_table
from care_eval.store.hub import require_same_revisions
from care_eval.store.locks import locked
from care_eval.store.samples import samples_hash
from care_eval.study.bounds import MAUVE_MIN_TEXTS
from care_eval.study.cells import Cell
from care_eval.study.declarations.metric import added_metrics
from care_eval.study.fingerprints import sha256
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import ScoreShard, Scoring


def score_in_own_process(layout: Layout, shard: ScoreShard, **options: Any) -> None:
    """Score the shard's cells, importing mauve-text the quick way if they need it."""
    if shard.scoring.mauve_buckets and shard.prompts.samples >= MAUVE_MIN_TEXTS:
        import_without_networks()
    score_shard(layout, shard, **options)


def score_shard(
    layout: Layout, shard: ScoreShard, manifest: Path, run_code: bool = False, failed: Mapping[str, str] | None = None
) -> None:
    """Score the shard's cells that have no score yet, and list them all in its manifest.

    A cell that fails stops no other, and is raised at the end. `failed` has the causes, by key, of cells to leave out.
    """
    store, scoring, failures = layout.store, shard.scoring, Failures(failed)
    cells = generated_for(shard, store)[0]
    revisions = {role: resolved_revision(getattr(scoring, role), store) for role in ("evaluator", "featurizer")}
    scorers = Scorers(scoring.evaluator, scoring.featurizer, store, run_code)
    caveats = shard.prompts.corpus.info.caveats
    provenances: dict[str, dict[str, Any]] = {}
    notes = caveats(shard, store) if caveats else []
    scorer, progress, scored = CellScorer(shard, store, scorers, notes), JobProgress("score", shard.stem, len(cells)), 0

    def score(cell: Cell) -> dict[str, Any]:
        samples, provenance = read_table(store.samples(cell))
        row = scorer.row(cell, samples, provenance["runtimes"])
        provenance = {
            "settings": {**provenance["settings"], **scoring.model_dump(mode="json")},
            "revisions": provenance["revisions"] | revisions,
            "readings": {store.relative(file): sha256(file) for file in scorer.readings},
        }
        write_table(store.scores(cell, scoring), _one_row(row), provenance)
        return provenance

    networks = bool(scoring.networks)
    with locked(store.lock(f"score-{shard.prompts.key}-{scoring.key}"), shard.stem), gpu_turn(needed=networks):
        for number, cell in enumerate(cells, start=1):
            if (stored := current_score(store, cell, scoring)) is not None:
                require_same_revisions(store.scores(cell, scoring), stored["revisions"], revisions)
                provenances[cell.key] = stored
            elif cell not in failures:
                with failures.of(cell):
                    provenances[cell.key] = score(cell)
                    scored += 1
            progress.update(number)

    log.info("%d of %d cells scored.", scored, len(cells))
    lost = list_scores(store, shard, manifest, provenances, failures, {"cells_scored": scored, "notes": notes})
    failures.raise_for(lost, among=len(cells))


def current_score(store: StorePaths, cell: Cell, scoring: Scoring) -> dict[str, Any] | None:
    """The provenance of the cell's stored score, unless its samples or readings have changed or it lacks a metric."""
    if (stored := read_if_whole(store.scores(cell, scoring))) is None:
        return None
    row, provenance = stored
    if is_text(cell.prompts.corpus.task) and added_metrics(beyond=row.column_names):
        return None
    # A cell that was computed anew on another device may hold other samples under the same name.
    same_samples = row["samples_hash"][0].as_py() == samples_hash(read_table(store.samples(cell))[0])
    readings = {store.inside(file): digest for file, digest in provenance["readings"].items()}
    same_readings = all(file.exists() and sha256(file) == digest for file, digest in readings.items())
    return provenance if same_samples and same_readings else None


def _one_row(row: dict[str, Any]) -> pa.Table:
    """Only numbers can be missing."""
    return pa.table({name: pa.array([value], pa.float64() if value is None else None) for name, value in row.items()})
