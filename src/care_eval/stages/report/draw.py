"""From a study's tables to a figure."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from care_eval.analysis.cells import partial_of
from care_eval.analysis.curves import with_seconds
from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS, find_product
from care_eval.report.latex import as_caption
from care_eval.report.look import Look, look, looking, places_of
from care_eval.report.names import in_prose, one_name_each
from care_eval.report.pages import captioned, house_style, write_pdf
from care_eval.report.panels import FitsNoPage
from care_eval.stages.report.inputs import StudyTables, excuse_if_partial
from care_eval.store.files import json_bytes
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.product import Product
from care_eval.study.layout import Layout, caption_file

Choose = Callable[[pd.DataFrame], pd.DataFrame]


def draw_figure(layout: Layout, record: Path, name: str) -> None:
    tables = StudyTables.at(layout, record)
    save_figure(tables.ledger, layout.figure(tables.study.name, name), draw_page(tables, name))


def save_figure(ledger: Ledger, path: Path, page: Figure) -> None:
    """Writes its caption beside it."""
    with ledger.replacing(path) as temporary:
        write_pdf(temporary, page)
    ledger.write(caption_file(path), as_caption(str(page.get_label()), f"fig:{path.stem}"))


def draw_page(
    tables: StudyTables, name: str, own: Look | None = None, choose: Choose = lambda rows: rows, legend: str = ""
) -> Figure:
    """Its label is its caption. `choose` picks the rows that are shown, and `legend` replaces the figure's own."""
    figure, own, tuned = find_product("figure", name), own or Look(), bool(tables.study.trials)
    cells = tables.cells if figure.tables else pd.DataFrame()
    if own.cost == "seconds":
        cells = with_seconds(cells, tables.table("seconds"))
    served = cells.get("budget_strategies", pd.Series()).explode().dropna()
    places = places_of([*cells.get("strategy", ()), *served])
    legend = legend or in_prose(figure.caption)
    if tuned and "cells" in figure.tables:
        legend += " Each method has its tuned settings."
    with house_style(), looking(replace(own, names=one_name_each(cells, own.names), places=places, tuned=tuned)):
        page, warning = _page(tables, figure, choose(cells), choose)
        return captioned(page, legend, warning)


def _page(tables: StudyTables, figure: Product, cells: pd.DataFrame, choose: Choose) -> tuple[Figure, str]:
    try:
        inputs = (choose(each) if isinstance(each, pd.DataFrame) else each for each in tables.inputs(figure, cells))
        if not (pages := list(figure.make(*inputs))):
            raise UserError(f"The figure {figure.name} has nothing to show of these rows. Choose more of them.")
        # LaTeX would show only the first of several pages.
        (page,) = pages
        if warning := partial_of(cells):
            # Some faults, such as a logarithmic axis without data, show only when a page is rendered.
            page.draw_without_rendering()
    except FitsNoPage:
        raise
    except Exception as error:
        return Figure(figsize=(look().inches, 1)), excuse_if_partial(cells, error)
    return page, warning


def draw_workflow(layout: Layout, record: Path, graph: str) -> None:
    """Keep the rule graph that the Snakefile found, so that an archive can draw it again, and draw it."""
    tables = StudyTables.at(layout, record)
    tables.ledger.write(layout.rule_graph(tables.study.name), json_bytes(json.loads(graph)))
    draw_figure(layout, record, "workflow")


def write_figure_data(layout: Layout, record: Path, file: str) -> None:
    """Write the numbers behind the figure that declares this file."""
    tables, figure = StudyTables.at(layout, record), next(each for each in PRODUCTS if each.data_file == file)
    with tables.ledger.replacing(layout.figure_data(tables.study.name, file)) as temporary:
        figure.write_data(temporary, partial_of(tables.cells), *tables.inputs(figure, tables.cells))
