"""All that a submission says, derived from a store. `bundle` writes it, and `verify` derives it again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from care_eval.errors import UserError
from care_eval.models.downloads import resolved_revision
from care_eval.planning.labels import checkpoint_name, corpus_name, model_name
from care_eval.planning.record import StudyRecord
from care_eval.plugins.lm_eval_tasks import builtin_template
from care_eval.stages.listings import ScoredShard, prompts_of, require_whole, scored_shards
from care_eval.stages.report.tabulate import joined_cells
from care_eval.store.files import read_table
from care_eval.study.cells import Cell
from care_eval.study.declarations.axis import optional_in
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.strategies import parse_strategy
from care_eval.verify.submissions.contradictions import Run, contradictions_of
from care_eval.verify.submissions.document import Badge, Contradiction, Found, ModelConfig, Result
from care_eval.verify.submissions.results import badges_of, results_of


@dataclass(frozen=True)
class Claims:
    cells: pd.DataFrame
    found: Found
    contradictions: tuple[Contradiction, ...]
    badges: tuple[Badge, ...]
    results: tuple[Result, ...]


def claims_of(store: StorePaths, study: StudyRecord, declared: ModelConfig) -> Claims:
    require_whole(store, study, "submission")
    shards = scored_shards(store, study)
    twins = {
        stored: written for stored, written in study.twin_names.items() if parse_strategy(written).stored.text == stored
    }
    cells = joined_cells(store, study.model_copy(update={"twin_names": twins}))
    if varied := optional_in(cells):
        raise UserError(f"A submission cannot state {varied[0]}. Run the study again at its default.")
    for shard, _ in shards:
        task, template = shard.prompts.corpus.info, shard.prompts.template
        usual = builtin_template(task.template) if task.template else None
        if ":" in task.name or shard.scoring.match or template != usual:
            raise UserError("A submission has built-in tasks with their usual prompts and marks. Share an archive.")
    names: dict[str, dict[str, str]] = {}
    stored: dict[str, tuple[Cell, Scoring]] = {}
    for shard, own in shards:
        files = {store.relative(store.samples(cell)): (cell, shard.scoring) for cell in own}
        names |= dict.fromkeys(files, _names(shard, store))
        stored |= files
    cells = cells.assign(**pd.DataFrame([names[file] for file in cells["samples_file"]]))
    found = _found(shards, store)
    runs = [Run(*stored[row["samples_file"]], row) for row in cells.to_dict("records")]
    return Claims(cells, found, contradictions_of(declared, runs, found), badges_of(cells), results_of(cells))


def _names(shard: ScoreShard, store: StorePaths) -> dict[str, str]:
    corpus, revisions = shard.prompts.corpus, prompts_of(shard, store).revisions
    scorers = {role: getattr(shard.scoring, role) for role in ("evaluator", "featurizer")}
    return {
        "model": model_name(shard.prompts.model, resolved_revision(shard.prompts.model, store)),
        "corpus": corpus_name(corpus, revisions["corpus"]),
        **{
            role: "" if corpus.info.asks else model_name(model, resolved_revision(model, store))
            for role, model in scorers.items()
        },
    }


def _found(shards: list[ScoredShard], store: StorePaths) -> Found:
    cells = [cell for scored in shards for cell in scored.cells]
    made = [read_table(store.samples(cell))[1] for cell in cells]
    runtimes = [runtime for provenance in made for runtime in provenance["runtimes"]]
    libraries = defaultdict(list)
    for provenance in made:
        for library, version in provenance["libraries"].items():
            libraries[library].append(version)
    models = [scored.shard.prompts.model for scored in shards]
    return Found(
        checkpoints=_distinct(checkpoint_name(model, resolved_revision(model, store)) for model in models),
        plugins=_distinct(f"{plugin.name}@{plugin.fingerprint}" for scored in shards for plugin in scored.plugins),
        devices=_distinct(runtime["device"] for runtime in runtimes),
        dtypes=_distinct(runtime["dtype"] for runtime in runtimes),
        cuda_versions=_distinct(runtime["cuda"] for runtime in runtimes if runtime.get("cuda")),
        parameters=_distinct(int(runtime["parameters"]) for runtime in runtimes if "parameters" in runtime),
        libraries={library: _distinct(versions) for library, versions in libraries.items()},
    )


def _distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))
