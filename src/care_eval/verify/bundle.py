"""Writing submission.json, and beside it a folder with the part of the store that backs it."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.unspent import unmet_budgets
from care_eval.errors import UserError
from care_eval.models.downloads import resolved_revision
from care_eval.planning.labels import checkpoint_name, corpus_name, model_name
from care_eval.planning.record import StudyRecord
from care_eval.plugins.lm_eval_tasks import builtin_template
from care_eval.plugins.noted_reads import Reads
from care_eval.stages.listings import ScoredShard, prompts_of, require_whole, scored_shards
from care_eval.stages.report.stored_texts import StoredTexts
from care_eval.stages.report.tabulate import joined_cells
from care_eval.store.files import read_table, write_json, write_table
from care_eval.store.ownership import Ledger, refuse_unless
from care_eval.study.declarations.axis import optional_in
from care_eval.study.fingerprints import require_unchanged, sha256
from care_eval.study.keys import STAGE_VERSIONS, slug
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import parse_strategy
from care_eval.verify.anonymity import Anonymiser
from care_eval.verify.archive import INSIDE, anonymous_store, copied_with
from care_eval.verify.submissions.contradictions import ScoredCell, contradictions_of
from care_eval.verify.submissions.document import (
    FORMAT_VERSION,
    Contradiction,
    Evidence,
    Found,
    ModelConfig,
    Result,
    Submission,
)
from care_eval.verify.submissions.entries import CELLS
from care_eval.verify.submissions.results import badges_of, results_of

_MARKER = "README.txt"
_README = """\
The evidence of a care-eval submission: raw samples, prompts, scores, and the readings behind the scores.
`care-eval bundle` replaces this folder whole. The prompts are excerpts of their corpus, and stay under its terms.
"""


@dataclass(frozen=True)
class Claims:
    """All that a submission says, derived from a store. `bundle` writes it, and `verify` derives it again."""

    cells: pd.DataFrame
    found: Found
    contradictions: tuple[Contradiction, ...]
    errors: ErrorsByDocument

    @property
    def results(self) -> tuple[Result, ...]:
        return results_of(self.cells, self.errors, FORMAT_VERSION)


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
    scored = {store.relative(store.samples(cell)): (cell, shard) for shard, own in shards for cell in own}
    names = {shard.prompts.key: _names(shard, store) for shard, _ in shards}
    sources = [scored[file] for file in cells["samples_file"]]
    cells = cells.assign(**pd.DataFrame([names[shard.prompts.key] for _, shard in sources]))
    rows = zip(sources, cells.to_dict("records"), strict=True)
    runs, found = [ScoredCell(cell, shard.scoring, row) for (cell, shard), row in rows], _found(shards, store)
    contradictions = contradictions_of(declared, runs, found, unmet_budgets(cells).to_dict("records"))
    return Claims(cells, found, contradictions, ErrorsByDocument(measure=StoredTexts(store, study).if_readable))


def _names(shard: ScoreShard, store: StorePaths) -> dict[str, str]:
    """Names that go by content, so that a folder called gpt2-xl does not pass for GPT-2 XL."""

    def named(model: ModelSpec) -> str:
        return model_name(model, resolved_revision(model, store))

    corpus = shard.prompts.corpus
    return {
        "model": named(shard.prompts.model),
        "corpus": corpus_name(corpus, prompts_of(shard, store).revisions["corpus"]),
        "evaluator": "" if corpus.info.asks else named(shard.scoring.evaluator),
        "featurizer": "" if corpus.info.asks else named(shard.scoring.featurizer),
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


def write_submission(layout: Layout, study: StudyRecord, declared: ModelConfig, file: Path) -> Submission:
    claims, store = claims_of(layout.store, study, declared), layout.store
    folder = file.with_name(f"{slug(file.stem)}_evidence")
    refuse_unless(_is_evidence, folder, "exists, and no bundle wrote it. Move it, or give --into another name.")
    if store.root.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"The run's samples lie in {folder}, which a bundle replaces. Give --into another name.")
    hide, record = Anonymiser(), INSIDE.record(study.name, study.key).as_posix()
    plugins = {name: path.read_bytes() for name, path in _plugins(store, study)}
    file.parent.mkdir(parents=True, exist_ok=True)
    # It is built aside, so that a failure leaves the last bundle as it was.
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".bundle-") as scratch:
        new = Path(scratch, "new")
        for name, content in chain(anonymous_store(store, study, hide), plugins.items()):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(content)
        given = declared.model_dump(mode="json", by_alias=True, exclude_unset=True)
        declared = ModelConfig.model_validate(hide.value(given))
        for remains in hide.what_remains(plugins):
            print(f"The submission is not anonymous: {remains}.", file=sys.stderr)
        write_json(new / record, {"study": hide.value(study.model_dump(mode="json"))})
        write_table(new / CELLS, pa.Table.from_pandas(claims.cells, preserve_index=False), {"table": "cells"})
        (new / _MARKER).write_text(_README, encoding="utf-8")
        evidence = Evidence(
            folder=folder.name,
            record=record,
            stage_versions=STAGE_VERSIONS,
            files={path.relative_to(new).as_posix(): sha256(path) for path in sorted(new.rglob("*")) if path.is_file()},
        )
        submission = Submission(
            kind="submission",
            format_version=FORMAT_VERSION,
            declared=declared,
            found=claims.found,
            contradictions=claims.contradictions,
            badges=badges_of(claims.cells),
            results=claims.results,
            evidence=evidence,
        )
        document = Path(scratch, "submission.json")
        document.write_text(submission.model_dump_json(indent=1) + "\n", encoding="utf-8")
        Ledger.within(folder).put({folder: new, file: document})
    return submission


def _is_evidence(folder: Path) -> bool:
    return (folder / _MARKER).is_file() and (folder / _MARKER).read_bytes() == _README.encode()


def _plugins(store: StorePaths, study: StudyRecord) -> Iterator[tuple[str, Path]]:
    """These copies are for whoever verifies to read. Nothing runs them from there unasked."""
    for scored in scored_shards(store, study):
        for plugin in scored.plugins:
            path = Path(str(plugin.source))
            require_unchanged(path, str(plugin.code or plugin.fingerprint), plugin.files)
            yield f"plugins/{plugin.fingerprint}/{slug(path.name)}", path
            for other in copied_with(path, [*plugin.files, *Reads.of_plugin(store, plugin).beside()]):
                yield "/".join(["plugins", str(plugin.fingerprint), *map(slug, other.parts)]), path.parent / other
