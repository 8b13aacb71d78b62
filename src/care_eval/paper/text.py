"""The files that a paper's text is made from."""

from pathlib import Path

from care_eval.paper.exhibits import checked_names
from care_eval.paper.methods import Methods
from care_eval.paper.numbers import numbers_text
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import read_cells
from care_eval.store.files import write_text
from care_eval.study.exhibits import Paper
from care_eval.study.layout import Layout
from care_eval.study.planning.products import tables_of_tests


def write_text_parts(layout: Layout, record: Path, paper: Paper) -> None:
    """Write numbers.tex, methods.tex and references.bib."""
    study = read_record(record)
    cells = read_cells(layout, study)
    tests = {name: table for name in tables_of_tests(study.tables) if len(table := read_cells(layout, study, name))}
    methods = Methods(layout.store, study, cells, checked_names(paper.names, cells))
    parts = {
        "numbers.tex": numbers_text(cells, tests),
        "methods.tex": methods.text,
        "references.bib": methods.bibliography,
    }
    for file, text in parts.items():
        write_text(layout.paper(study.name, file), text)
