"""Reading what a product is made from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.comparison import conclusions_table
from care_eval.analysis.groups import is_tuned, ordered_strategies, text_cells
from care_eval.analysis.main_table import leaders
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.analysis.traces import Traces, traced_cells
from care_eval.analysis.views import setting_views
from care_eval.deferred import deferred_imports
from care_eval.events import log
from care_eval.planning.record import StudyRecord
from care_eval.report.tables import LEADS
from care_eval.stages.record import read_record, require_current
from care_eval.store.files import DamagedFile, read_json, read_table
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.metric import adopt_metrics
from care_eval.study.declarations.product import BY_DOCUMENT, Product
from care_eval.study.layout import Layout, StorePaths

# No other input needs the metrics.
with deferred_imports():
    from care_eval.stages.report.stored_texts import StoredTexts


@dataclass(frozen=True)
class StudyTables:
    """A study as its tables, its figures and a paper read it."""

    layout: Layout
    study: StudyRecord

    @classmethod
    def at(cls, layout: Layout, record: Path) -> Self:
        return cls(layout, read_record(record))

    def table(self, name: str) -> pd.DataFrame:
        return read_cells(self.layout, self.study, name)

    @property
    def ledger(self) -> Ledger:
        return Ledger.of_study(self.layout, self.study.name)

    @cached_property
    def cells(self) -> pd.DataFrame:
        return self.table("cells")

    @cached_property
    def errors(self) -> ErrorsByDocument:
        if BY_DOCUMENT not in self.study.tables:
            return BY_SEED
        if self.layout.table(self.study.name, BY_DOCUMENT).exists():
            return ErrorsByDocument(self.table(BY_DOCUMENT))
        return ErrorsByDocument(measure=StoredTexts(self.layout.store, self.study))

    def conclusions(self) -> pd.DataFrame:
        """They are worked out only for a study that has no table of them."""
        if "conclusions" in self.study.tables:
            return self.table("conclusions")
        return conclusions_table(self.cells, self.errors)

    def with_leaders(self, product: Product, table: pd.DataFrame) -> pd.DataFrame:
        """The table with marks on the values that a paper sets in bold."""
        if not product.marks_best:
            return table
        return table.join(leaders(table, self.cells, self.errors).add_suffix(LEADS).astype(object))

    def inputs(self, product: Product, cells: pd.DataFrame) -> list[Any]:
        """What the product is made from, if it is to show these cells."""
        return [product.name if name == "name" else self._input(name, cells) for name in product.inputs]

    def _input(self, name: str, cells: pd.DataFrame) -> Any:
        store = self.layout.store
        match name:
            case "cells":
                return cells
            case "text_cells":
                return text_cells(cells)
            case "views":
                return setting_views(cells, self.errors)
            case "traced_views":
                return [replace(view, traces=_traces(store, view.cells)) for view in setting_views(cells, self.errors)]
            case "store":
                return store
            case "errors_by_document":
                return self.errors
            case "stored_texts":
                return StoredTexts(store, self.study)
            case "study":
                return self.study
            case "timings":
                return [read_json(store.manifest("time", stem)) for stem in self.study.timings]
            case "rule_graph":
                return read_json(self.layout.rule_graph(self.study.name))
        return self.table(name)


def _traces(store: StorePaths, cells: pd.DataFrame) -> Traces | None:
    """The traces of one setting, or None if it has no canvas to show."""
    shown = traced_cells(text_cells(cells))
    if shown.empty:
        return None
    samples, events = {}, {}
    for strategy, file in zip(shown["strategy"], shown["samples_file"], strict=True):
        table, _ = read_table(store.inside(file))
        rows = table.filter(table["trace"].is_valid()).to_pylist()
        samples[strategy], events[strategy] = [row["trace"] for row in rows], [row.get("events") for row in rows]
    level, unmask_temp, seed = shown[["level", "unmask_temp", "seed"]].iloc[0]
    absent = [name for name in ordered_strategies(cells) if name not in samples]
    return Traces(level, math.nan if is_tuned(cells) else unmask_temp, seed, samples, events, absent)


def excuse_if_partial(cells: pd.DataFrame, error: Exception) -> str:
    """What a partial study's empty product says. A whole study's were all planned as possible, so it raises `error`."""
    if not partial_of(cells) or isinstance(error, OSError | DamagedFile):
        raise error
    log.error("The cells that are left do not suffice.", exc_info=error)
    return f"{partial_of(cells)} This cannot be made from the rest."


def read_cells(layout: Layout, study: StudyRecord, name: str = "cells") -> pd.DataFrame:
    file = layout.table(study.name, name)
    require_current(layout, study.name, file)
    table = read_table(file)[0].to_pandas()
    adopt_metrics(table)
    return table
