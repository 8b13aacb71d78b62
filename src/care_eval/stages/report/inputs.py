"""Reading what a product is made from."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd

from care_eval.analysis.against_baseline import conclusions_table
from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import by_setting, is_tuned, ordered_strategies, text_cells
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.analysis.traces import Traces, traced_cells
from care_eval.analysis.views import setting_views
from care_eval.events import log
from care_eval.planning.record import StudyRecord
from care_eval.stages.record import require_current
from care_eval.store.files import DamagedFile, read_json, read_table
from care_eval.study.declarations.metric import adopt_metrics
from care_eval.study.declarations.product import BY_DOCUMENT, Product
from care_eval.study.layout import Layout, StorePaths


def inputs_of(product: Product, layout: Layout, study: StudyRecord, cells: pd.DataFrame) -> list[Any]:
    return [product.name if each == "name" else read_input(each, layout, study, cells) for each in product.inputs]


def read_input(name: str, layout: Layout, study: StudyRecord, cells: pd.DataFrame) -> Any:
    match name:
        case "cells":
            return cells
        case "text_cells":
            return text_cells(cells)
        case "views":
            return setting_views(cells, read_input("errors_by_document", layout, study, cells))
        case "traced_views":
            pairs = zip(read_input("views", layout, study, cells), by_setting(cells), strict=True)
            return [replace(view, traces=read_traces(layout.store, group)) for view, (_, group) in pairs]
        case "store":
            return layout.store
        case "errors_by_document" if BY_DOCUMENT not in study.tables:
            return BY_SEED
        case "errors_by_document" if layout.table(study.name, BY_DOCUMENT).exists():
            return ErrorsByDocument(read_cells(layout, study, BY_DOCUMENT))
        case "errors_by_document":
            return ErrorsByDocument(measure=read_input("stored_texts", layout, study, cells))
        case "stored_texts":
            # Imported late, since no other product needs the metrics.
            from care_eval.stages.report.stored_texts import StoredTexts

            return StoredTexts(layout.store, study)
        case "study":
            return study
        case "timings":
            return [read_json(layout.store.manifest("time", stem)) for stem in study.timings]
        case "rule_graph":
            return read_json(layout.rule_graph(study.name))
    return read_cells(layout, study, name)


def read_conclusions(layout: Layout, study: StudyRecord, cells: pd.DataFrame) -> pd.DataFrame:
    """They are worked out only for a study that has no table of them."""
    if "conclusions" in study.tables:
        return read_cells(layout, study, "conclusions")
    return conclusions_table(cells, read_input("errors_by_document", layout, study, cells))


def read_traces(store: StorePaths, cells: pd.DataFrame) -> Traces | None:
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
