"""Filtering and scoring the cells of one model, task and seed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from care_eval.analysis.groups import is_text
from care_eval.events import JobProgress, log, tell
from care_eval.metrics.mauve_score import import_without_networks
from care_eval.metrics.scorers import Scorers
from care_eval.models.downloads import resolved_revision
from care_eval.models.resources import gpu_turn
from care_eval.stages.cell_scores import CellScorer
from care_eval.stages.failures import CellsFailed, Failures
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
from care_eval.study.specs import PromptSet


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
    cells = generated_for(shard, store).cells
    revisions = {role: resolved_revision(getattr(scoring, role), store) for role in ("evaluator", "featurizer")}
    scorers = Scorers(scoring.evaluator, scoring.featurizer, store, run_code)
    caveats = shard.prompts.corpus.info.caveats
    notes = caveats(shard, store) if caveats else []
    scorer, scored = CellScorer(shard, store, scorers, notes), 0

    def save(file: Path, rows: list[dict[str, Any]], source: dict[str, Any]) -> dict[str, Any]:
        provenance = {
            "settings": {**source["settings"], **scoring.model_dump(mode="json")},
            "revisions": source["revisions"] | revisions,
            "readings": {store.relative(file): sha256(file) for file in scorer.readings},
        }
        write_table(file, pa.concat_tables(map(_one_row, rows)), provenance)
        return provenance

    def score_decoys(file: Path) -> list[Path]:
        """Gives the files that hold them. They only inform, so a failure costs the study nothing else."""
        try:
            stored = _if_current(store, file, shard.prompts)
            provenance = stored[1] if stored else save(file, scorer.decoy_rows(), {"settings": {}, "revisions": {}})
        except Exception:
            log.exception("The decoys could not be scored.")
            return []
        return [file, *map(store.inside, provenance["readings"])]

    with locked(store.lock(f"score-{shard.prompts.key}-{scoring.key}"), shard.stem), gpu_turn(bool(scoring.networks)):
        provenances = current_scores(store, cells, scoring)
        for cell in (cell for cell in cells if cell.key in provenances):
            require_same_revisions(store.scores(cell, scoring), provenances[cell.key]["revisions"], revisions)
        # Stored scores take no time, and would make the others seem quick.
        due = [cell for cell in cells if cell.key not in provenances and cell not in failures]
        progress = JobProgress("score", shard.stem, len(due))
        for number, cell in enumerate(due, start=1):
            with failures.of(cell):
                samples, source = read_table(store.samples(cell))
                row = scorer.row(cell, samples, source["runtimes"])
                provenances[cell.key] = save(store.scores(cell, scoring), [row], source)
                scored += 1
            progress.update(number)
        decoys = score_decoys(store.decoys(shard.prompts, scoring)) if shard.has_decoys and provenances else []

    tell(stage="score", job=shard.stem, share=1)
    log.info("%d of %d cells scored.", scored, len(cells))
    lost = list_scores(store, shard, manifest, provenances, failures, {"cells_scored": scored, "notes": notes}, decoys)
    if lost:
        raise CellsFailed(lost, among=len(cells))


def current_scores(store: StorePaths, cells: Sequence[Cell], scoring: Scoring) -> dict[str, dict[str, Any]]:
    """By key, the provenance of each stored score that has all metrics, and whose samples and readings stand."""
    found = {}
    for cell in cells:
        stored = _if_current(store, store.scores(cell, scoring), cell.prompts)
        # A cell that was computed anew on another device may hold other samples under the same name.
        if stored and stored[0]["samples_hash"][0].as_py() == samples_hash(read_table(store.samples(cell))[0]):
            found[cell.key] = stored[1]
    return found


def _if_current(store: StorePaths, scores: Path, prompts: PromptSet) -> tuple[pa.Table, dict[str, Any]] | None:
    if (stored := read_if_whole(scores)) is None:
        return None
    rows, provenance = stored
    if is_text(prompts.corpus.task) and added_metrics(rows.column_names, prompts.model.is_chain):
        return None
    readings = {store.inside(file): digest for file, digest in provenance["readings"].items()}
    return stored if all(file.exists() and sha256(file) == digest for file, digest in readings.items()) else None


def _one_row(row: dict[str, Any]) -> pa.Table:
    """Only numbers can be missing."""
    return pa.table({name: pa.array([value], pa.float64() if value is None else None) for name, value in row.items()})
