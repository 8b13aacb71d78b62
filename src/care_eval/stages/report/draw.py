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
from care_eval.planning.products import PRODUCTS, caption, find_product
from care_eval.planning.record import StudyRecord
from care_eval.report.latex import as_caption
from care_eval.report.look import Look, looking, places_of
from care_eval.report.pages import figure_caption, house_style, warned, write_pdf
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import excuse_if_partial, inputs_of, read_cells
from care_eval.store.files import json_bytes
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.product import Product
from care_eval.study.exhibits import PAGE_INCHES
from care_eval.study.layout import Layout, caption_file

Choose = Callable[[pd.DataFrame], pd.DataFrame]


def figure_pages(layout: Layout, study: StudyRecord, name: str) -> list[Figure]:
    """The pages that the figure's PDF holds."""
    return draw_pages(layout, study, name)[0]


def draw_figure(layout: Layout, record: Path, name: str) -> None:
    study = read_record(record)
    pages, warning = draw_pages(layout, study, name)
    save_figure(Ledger.of_study(layout, study.name), layout.figure(study.name, name), name, pages, warning)


def save_figure(ledger: Ledger, path: Path, name: str, pages: list[Figure], warning: str, legend: str = "") -> str:
    """Writes its caption beside it, and gives that as plain text. `legend` takes the place of the figure's own."""
    legend = f"{warning} {legend or caption('figure', name)}".lstrip()
    with ledger.replacing(path) as temporary:
        write_pdf(temporary, pages, legend)
    words = figure_caption(pages, legend)
    ledger.write(caption_file(path), as_caption(words, f"fig:{path.stem}"))
    return words


def draw_pages(
    layout: Layout, study: StudyRecord, name: str, own: Look | None = None, choose: Choose = lambda rows: rows
) -> tuple[list[Figure], str]:
    """The pages, and a partial study's warning, which each of them bears. `choose` picks the rows that are shown."""
    figure = find_product("figure", name)
    cells = read_cells(layout, study) if figure.tables else pd.DataFrame()
    if own and own.cost == "seconds":
        cells = with_seconds(cells, read_cells(layout, study, "seconds"))
    served = cells.get("budget_strategies", pd.Series()).explode().dropna()
    places = places_of([*cells.get("strategy", ()), *served])
    with house_style(), looking(replace(own or Look(), places=places, tuned=bool(study.trials))):
        return _pages(figure, layout, study, choose(cells), choose)


def _pages(
    figure: Product, layout: Layout, study: StudyRecord, cells: pd.DataFrame, choose: Choose
) -> tuple[list[Figure], str]:
    try:
        inputs = inputs_of(figure, layout, study, cells)
        chosen = (choose(each) if isinstance(each, pd.DataFrame) else each for each in inputs)
        pages, warning = list(figure.make(*chosen)), partial_of(cells)
        if not pages and warning:
            raise UserError("No setting is left to show.")
        for page in pages if warning else ():
            # Some faults, such as a logarithmic axis without data, show only when a page is rendered.
            page.draw_without_rendering()
    except Exception as error:
        pages, warning = [Figure(figsize=(PAGE_INCHES, 1))], excuse_if_partial(cells, error)
    return [warned(page, warning) for page in pages], warning


def draw_workflow(layout: Layout, record: Path, graph: str) -> None:
    """Keep the rule graph that the Snakefile found, so that an archive can draw it again, and draw it."""
    study = read_record(record).name
    Ledger.of_study(layout, study).write(layout.rule_graph(study), json_bytes(json.loads(graph)))
    draw_figure(layout, record, "workflow")


def write_figure_data(layout: Layout, record: Path, file: str) -> None:
    """Write the numbers behind the figure that declares this file."""
    study, figure = read_record(record), next(product for product in PRODUCTS if product.data_file == file)
    cells = read_cells(layout, study)
    with Ledger.of_study(layout, study.name).replacing(layout.figure_data(study.name, file)) as temporary:
        figure.write_data(temporary, partial_of(cells), *inputs_of(figure, layout, study, cells))
