"""The files that a paper's text is made from."""

import re
from pathlib import Path

from care_eval.paper.exhibits import checked_names
from care_eval.paper.methods import Methods
from care_eval.paper.numbers import numbers_text
from care_eval.planning.products import tables_of_tests
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import read_cells
from care_eval.store.ownership import Ledger
from care_eval.study.exhibits import BIBLIOGRAPHY, METHODS, NUMBERS, Paper
from care_eval.study.layout import Layout

_KEY = re.compile(rb"@\w+\s*[{(]\s*([^,\s]+)")


def write_text_parts(layout: Layout, record: Path, paper: Paper) -> None:
    """Write numbers.tex, methods.tex and references.bib."""
    study = read_record(record)
    cells = read_cells(layout, study)
    tests = {name: table for name in tables_of_tests(study.tables) if len(table := read_cells(layout, study, name))}
    methods = Methods(layout.store, study, cells, checked_names(paper.names, cells))
    parts: dict[str, str | bytes] = {
        NUMBERS: numbers_text(cells, tests, _content(layout.paper(study.name, NUMBERS)).decode(errors="replace")),
        METHODS: methods.text,
        BIBLIOGRAPHY: _extended(_content(layout.paper(study.name, BIBLIOGRAPHY)), methods.bibliography),
    }
    for file, content in parts.items():
        Ledger.of_study(layout, study.name).write(layout.paper(study.name, file), content)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _extended(present: bytes, cited: str) -> bytes:
    """A bibliography only grows, since the article may cite any entry of it, and the author's own too."""
    keys = {key.lower() for key in _KEY.findall(present)}
    entries = cited.encode().strip().split(b"\n\n")
    lacking = [entry + b"\n" for entry in entries if _KEY.findall(entry)[0].lower() not in keys]
    return b"\n".join([present, *lacking] if present else lacking)
