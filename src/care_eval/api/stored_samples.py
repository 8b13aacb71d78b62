"""The samples behind rows of a cells table, each with its scores. Loads no model and runs no plug-in."""

from functools import cached_property, lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like

from care_eval.analysis.groups import items_of
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError
from care_eval.planning.record import StudyRecord
from care_eval.records import print_note
from care_eval.records.boundaries import spelt_out
from care_eval.stages.listings import shards_by_seed
from care_eval.store.files import DamagedFile, read_table
from care_eval.store.samples import read_scored_samples
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.tasks.prompts import Prompts

with deferred_imports():
    from care_eval.protocols.prefix.prompts import canvases_file

Row = dict[Any, Any]
# Without the last three, the samples of two files of questions could not be told apart.
_OF_CELL = ("model", "strategy", "corpus", "template", "setup")


class StoredSamples:
    def __init__(self, store: StorePaths, study: StudyRecord | None) -> None:
        self._store, self._study, self._warned = store, study, False
        self._prompts = lru_cache(maxsize=16)(Prompts.load)

    def of(self, cells: pd.DataFrame) -> pd.DataFrame:
        if not self._store.root.exists():
            raise UserError("This study has its tables but not its samples. Run the study to get them.")
        tables = list(map(self._of_cell, cells.to_dict("records")))
        return pa.concat_tables(tables, promote_options="default").to_pandas()

    def _of_cell(self, cell: Row) -> pa.Table:
        samples = read_scored_samples(self._store, cell["samples_file"], cell["samples_hash"])
        marks = {name: cell[items_of(name)] for name in cell if is_list_like(cell.get(items_of(name)))}
        # A plug-in's metric may have any name, and must not replace what was written.
        scores = self._by_sample(cell, samples) | marks
        columns = scores | dict(zip(samples.column_names, samples.columns, strict=True))
        # A table may tell apart models of one name, and call a shared twin by the study's name for it.
        named = {name: [cell[name]] * len(samples) for name in _OF_CELL if pd.notna(cell.get(name))}
        columns |= named
        if cell.get("packed") is True:
            # It was scored on its whole canvases.
            file = canvases_file(self._store, cell["setup"], cell["samples_hash"])
            whole: list[Any] = read_table(file)[0]["text"].to_pylist()
            columns |= {"text": list(map(spelt_out, whole)), "text_tokens": [cell["generate_tokens"]] * len(whole)}
        return pa.table({name: columns[name] for name in (*samples.column_names, *named, *scores)})

    def _by_sample(self, cell: Row, samples: pa.Table) -> dict[str, Any]:
        """The texts are worth having without these."""
        try:
            shard = self._shards[cell["setup"], cell["seed"]]
            prompts = self._prompts(self._store.prompts(shard.prompts.stem))
            return dict(shard.prompts.corpus.info.by_sample(shard, prompts, samples, self._store))
        except (DamagedFile, LookupError):
            if not self._warned:
                print_note(f"Some samples lack their scores, since {self._store.root} does. Run the study again")
            self._warned = True
            return {}

    @cached_property
    def _shards(self) -> dict[tuple[str, int], ScoreShard]:
        return shards_by_seed(self._store, self._study) if self._study else {}
