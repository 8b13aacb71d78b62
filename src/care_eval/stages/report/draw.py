"""From a study's tables to a figure."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.groups import by_setting
from care_eval.analysis.views import setting_views
from care_eval.errors import UserError
from care_eval.protocols.frontiers.tables import families
from care_eval.protocols.parallelbench.tables import speed_quality_curves
from care_eval.report.figures import workflow
from care_eval.report.pages import ROW_INCHES, Warned, save_blank, save_pdf
from care_eval.stages.record import read_record
from care_eval.stages.report.tabulate import beyond_partial, read_cells
from care_eval.stages.report.traces import read_traces
from care_eval.store.files import atomic, read_json, write_json
from care_eval.study.layout import Layout
from care_eval.study.products import FIGURE_DATA, FIGURE_TABLES, caption
from care_eval.study.record import StudyRecord

_ACROSS_SETTINGS: dict[str, Callable[[pd.DataFrame], Iterable[Any]]] = {
    "speed_quality": speed_quality_curves,
    "frontier": families,
}


def draw_figure(layout: Layout, record: Path, name: str) -> None:
    """Draw one figure, with a row of panels for each setting of the study that it applies to."""
    study, legend = read_record(record), caption("figure", name)
    with atomic(layout.figure(study.name, name)) as temporary:
        if name == "workflow":
            graph = read_json(layout.rule_graph(study.name))
            workflow.save(temporary, study.name, graph["jobs"], graph["edges"], legend)
            return
        cells = read_cells(layout, study)
        try:
            _draw(temporary, name, cells, layout, study, Warned(legend, partial_of(cells)))
        except Exception as error:
            save_blank(temporary, Warned(legend, beyond_partial(cells, error)))


def _draw(path: Path, name: str, cells: pd.DataFrame, layout: Layout, study: StudyRecord, legend: str) -> None:
    figure = import_module(f"care_eval.report.figures.{name}")
    if name in _ACROSS_SETTINGS:
        figure.save(path, list(_ACROSS_SETTINGS[name](cells)), legend)
        return
    views = setting_views(cells)
    if name in FIGURE_DATA:
        groups = (group for _, group in by_setting(cells))
        views = [replace(view, traces=read_traces(layout.store, g)) for view, g in zip(views, groups, strict=True)]
    if name in FIGURE_TABLES:
        table = read_cells(layout, study, FIGURE_TABLES[name])
        own = ((table["setup"] == v.setting["setup"]) & (table["token_temp"] == v.setting["token_temp"]) for v in views)
        views = [replace(view, table=table[rows]) for view, rows in zip(views, own, strict=True)]
    shown = list(filter(getattr(figure, "applies", lambda view: view.is_text), views))
    if not shown and partial_of(cells):
        raise UserError("No setting is left to show.")
    save_pdf(path, figure.draw, shown, getattr(figure, "ROW_INCHES", ROW_INCHES), legend)


def draw_workflow(layout: Layout, record: Path, graph: str) -> None:
    """Keep the rule graph that the Snakefile found, so that an archive can draw it again, and draw it."""
    write_json(layout.rule_graph(read_record(record).name), json.loads(graph))
    draw_figure(layout, record, "workflow")
