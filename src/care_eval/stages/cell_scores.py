"""One cell's row of the cells table, from its samples."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from care_eval.errors import UserError
from care_eval.metrics.scorers import Scorer, Scorers
from care_eval.notes import note, note_columns
from care_eval.stages.listings import prompts_of
from care_eval.store.samples import samples_hash
from care_eval.study.cells import Cell
from care_eval.study.declarations.metric import columns_of, metrics_of
from care_eval.study.declarations.task import Executor
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.strategies import ON
from care_eval.tasks.prompts import Prompts

if TYPE_CHECKING:
    from care_eval.protocols.prefix.scorer import TextScorer

# Null where a task's scorer does not give them.
_IN_EVERY_ROW = (
    *columns_of(metric.column for metric in metrics_of("texts", "answers", "chain")),
    "mauve_sd",
    "ppl_true",
)
_IF_COUNTED = ("query_rows", "flops", "plugin_flops", "plugin_share", "edits", "blocks", "recommits", "restores")


class CellScorer:
    def __init__(self, shard: ScoreShard, store: StorePaths, scorers: Scorers, caveats: Sequence[str] = ()) -> None:
        """`caveats` are notes for every row."""
        self._shard, self._store, self._scorers, self._caveats = shard, store, scorers, caveats
        #: The stored likelihoods and features that the last row rests on.
        self.readings: set[Path] = set()

    def row(
        self, cell: Cell, samples: pa.Table, runtimes: list[dict[str, str]], execute: Executor | None = None
    ) -> dict[str, Any]:
        """`execute` takes the place of the sandbox."""
        if samples["prefix"].to_pylist() != [prompt.prefix for prompt in self._prompts.prompts]:
            raise UserError(f"{self._store.samples(cell)} continues other prompts than the store holds. Delete it.")
        prompts, scoring = cell.prompts, self._shard.scoring
        # A cell that failed has left its own behind.
        self._scorers.take_files_used()
        sandbox = partial(self._scorers.executions, cpu_seconds=prompts.corpus.info.cpu_seconds)
        metrics, notes, files = self._score(cell, samples, execute or sandbox)
        self.readings = {*self._scorers.take_files_used(), *files}
        counts, count_notes = _counts(cell, samples)
        if any("stops_at_end" in run for run in runtimes):
            count_notes.append(note("stops_at_end"))
        notes = [*notes, *count_notes, *sorted({run["note"] for run in runtimes if "note" in run}), *self._caveats]
        names = {role: metrics.pop(role, "") for role in ("evaluator", "featurizer")}
        return {
            **cell.columns,
            **counts,
            **metrics,
            **{name: metrics.get(name) for name in _IN_EVERY_ROW},
            "prefix_tokens": prompts.prefix_tokens,
            "generate_tokens": prompts.generate_tokens,
            **names,
            "scorer_version": scoring.version,
            "suppress_eos": prompts.model.suppress_eos,
            "model_revision": self._prompts.revisions["model"],
            "corpus_revision": self._prompts.revisions["corpus"],
            "dtype": ", ".join(sorted({run["dtype"] for run in runtimes})),
            "setup": prompts.setup_key,
            **_own_setup(self._shard),
            "samples_hash": samples_hash(samples),
            **note_columns(notes),
        }

    def decoy_rows(self) -> list[dict[str, Any]]:
        """Only for a shard that `has_decoys`."""
        self._scorers.take_files_used()
        rows, files = cast("TextScorer", self._score).decoys()
        self.readings = {*self._scorers.take_files_used(), *files}
        return rows

    @cached_property
    def _prompts(self) -> Prompts:
        return prompts_of(self._shard, self._store)

    @cached_property
    def _score(self) -> Scorer:
        make = self._shard.prompts.corpus.info.scorer
        return cast(Scorer, make(self._shard, self._prompts, self._store, self._scorers))


def _own_setup(shard: ScoreShard) -> dict[str, str]:
    """What tells one user's template, marks and metrics from another's of the same names."""
    template, match = shard.prompts.template, shard.scoring.match
    parts = [*([template.key] if template else []), *shard.scoring.own_parts]
    return ({"own_setup": digest(parts)} if parts else {}) | ({"match": match} if match else {})


def _counts(cell: Cell, samples: pa.Table) -> tuple[dict[str, Any], list[str]]:
    nfe, remasks, kept = (np.asarray(samples[name]) for name in ("nfe", "remasks", "text_tokens"))
    # Where a file has no count of steps, no step took less than a pass.
    counted: list[Any] = samples["steps_used"].to_pylist() if "steps_used" in samples.column_names else [None]
    steps_used = int(nfe.max()) if None in counted else int(np.max(counted))
    columns = {
        "nfe": float(nfe.mean()),
        "nfe_min": int(nfe.min()),
        "nfe_max": int(nfe.max()),
        "saturated": steps_used < cell.steps and "stop_at_end" not in cell.strategy.common,
        "remasks": float(remasks.mean()),
        "text_tokens": float(kept.mean()),
        "ended_early": float((kept < cell.prompts.generate_tokens).mean()),
    }
    # A mean of only the samples that have a count would pass for the cell's.
    whole = [name for name in _IF_COUNTED if name in samples.column_names and not samples[name].null_count]
    means = {name: float(np.asarray(samples[name]).mean()) for name in whole}
    if (blocks := means.pop("blocks", None)) is not None:
        # A sample's first block may be short, so its steps say little.
        length = cell.prompts.generate_tokens
        columns |= {
            "nfe_with_writes": columns["nfe"] + blocks + 1,
            "saturated": columns["saturated"] and cell.steps > length,
        }
    restores, recommits = means.pop("restores", 0), means.pop("recommits", 0)
    if recommits:
        columns["restored"] = restores / recommits
    columns |= means
    # A table cannot tell from a plug-in's name that its commits have a floor.
    order = cell.strategy.order if cell.strategy.order and ON in cell.strategy.settings else cell.strategy
    if not order.built_in and order.info.dial and not order.info.remasks and not order.info.sampler:
        columns["adaptive_order"] = True
    notes: list[str] = []
    if columns["saturated"]:
        notes.append(note("saturated", nfe=columns["nfe"], steps=cell.steps))
    if cell.strategy.remasks and not remasks.any() and not means.get("edits"):
        notes.append(note("nothing_remasked"))
    if cell.strategy.built_in and cell.strategy.built_in.own_temperatures:
        first, last = (
            float(cell.strategy.settings[key]) * (cell.axes["token_temp"] or 1) for key in ("t_max", "t_min")
        )
        notes.append(note("own_temperatures", first=first, last=last))
    if cell.prompts.model.suppress_eos:
        notes.append(note("suppressed_eos"))
    return columns, notes
