"""From a study's tables to a figure."""

import json
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from care_eval.analysis.cells import partial_of
from care_eval.errors import UserError
from care_eval.report.pages import WIDTH_INCHES, house_style, warned, write_pdf
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import beyond_partial, inputs_of, made, read_cells
from care_eval.store.files import atomic, write_json
from care_eval.study.declarations import resolve
from care_eval.study.layout import Layout
from care_eval.study.planning.products import PRODUCTS, caption, find_product
from care_eval.study.planning.record import StudyRecord


def figure_pages(layout: Layout, study: StudyRecord, name: str) -> list[Figure]:
    """The pages that the figure's PDF holds."""
    return _drawn(layout, study, name)[0]


def draw_figure(layout: Layout, record: Path, name: str) -> None:
    study = read_record(record)
    pages, warning = _drawn(layout, study, name)
    with atomic(layout.figure(study.name, name)) as temporary:
        write_pdf(temporary, pages, f"{warning} {caption('figure', name)}".lstrip())


@house_style()
def _drawn(layout: Layout, study: StudyRecord, name: str) -> tuple[list[Figure], str]:
    """The pages, and a partial study's warning, which each of them bears."""
    figure = find_product("figure", name)
    cells = read_cells(layout, study) if figure.tables else pd.DataFrame()
    try:
        pages, warning = list(made(figure, layout, study, cells)), partial_of(cells)
        if not pages and warning:
            raise UserError("No setting is left to show.")
        for page in pages if warning else ():
            # Some faults, such as a logarithmic axis without data, show only when a page is rendered.
            page.draw_without_rendering()
    except Exception as error:
        pages, warning = [Figure(figsize=(WIDTH_INCHES, 1))], beyond_partial(cells, error)
    return [warned(page, warning) for page in pages], warning


def draw_workflow(layout: Layout, record: Path, graph: str) -> None:
    """Keep the rule graph that the Snakefile found, so that an archive can draw it again, and draw it."""
    write_json(layout.rule_graph(read_record(record).name), json.loads(graph))
    draw_figure(layout, record, "workflow")


def write_figure_data(layout: Layout, record: Path, file: str) -> None:
    """Write the numbers behind the figure that declares this file."""
    study, figure = read_record(record), next(product for product in PRODUCTS if product.data_file == file)
    cells = read_cells(layout, study)
    with atomic(layout.figure_data(study.name, file)) as temporary:
        resolve(figure.write_data)(temporary, partial_of(cells), *inputs_of(figure, layout, study, cells))
