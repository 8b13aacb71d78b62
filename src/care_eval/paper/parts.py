"""The files of the folder `paper`: written as an author chooses, and again whenever their study changes."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from care_eval.analysis.cells import partial_of
from care_eval.errors import UserError
from care_eval.events import announce
from care_eval.paper.exhibits import checked_names, chosen_page, plugins_of, write_exhibit
from care_eval.paper.methods import Methods
from care_eval.paper.numbers import numbers_text
from care_eval.paper.typeset import write_report
from care_eval.planning.products import tables_of_tests
from care_eval.planning.record import StudyRecord
from care_eval.stages.record import is_part, read_record
from care_eval.stages.report.inputs import read_cells, read_input
from care_eval.store.files import DamagedFile, read_json, write_json
from care_eval.store.ownership import Ledger, refuse_unless
from care_eval.study.exhibits import BIBLIOGRAPHY, METHODS, NUMBERS, REPORT, TEXT_FILES, Paper
from care_eval.study.layout import Layout, caption_file

_BIBTEX_KEY = re.compile(rb"@\w+\s*[{(]\s*([^,\s]+)")


def write_chosen(layout: Layout, study: str, paper: Paper, with_report: bool) -> list[Path]:
    """Write the chosen tables and figures, or else the text's files, and remember the choice."""
    parts = _exhibits(paper)
    if with_report or not parts:
        parts.append(NUMBERS)
    if with_report:
        parts.append(REPORT)
    files = [file for part in parts for file in _files_of(layout, study, part)]
    is_ours = partial(is_part, Ledger.of_study(layout, study))
    for file in files:
        # A bibliography is only ever added to.
        if file.name != BIBLIOGRAPHY:
            advice = "Move it." if file.name in (*TEXT_FILES, REPORT) else "Give --into another name."
            refuse_unless(is_ours, file, f"exists, and care-eval did not write it. {advice}")
    for part in parts:
        _write(layout, study, paper, part)
        write_json(layout.paper_choice(study, part), {"paper": paper.model_dump(mode="json")})
    return [file for file in files if not file.name.endswith(".caption.tex")]


def chosen_figure(layout: Layout, study: StudyRecord, paper: Paper) -> Figure:
    """Draws the one figure of `paper`, and writes nothing."""
    (exhibit,) = paper.figures.values()
    names = checked_names(paper.names, read_cells(layout, study), plugins_of(layout, study))
    return chosen_page(layout, study, exhibit, names)


def rebuild_outdated(layout: Layout, study: str, configured: Paper) -> None:
    """A part that cannot be made of the study as it is now stays, so that the article still compiles."""
    ledger, folder = Ledger.of_study(layout, study), layout.paper(study)
    outdated = [file.name for file in folder.iterdir() if ledger.is_outdated(file)]
    parts = {NUMBERS if name in TEXT_FILES else name for name in outdated if not name.endswith(".caption.tex")}
    # A clone has the report without the text that it is set from.
    if REPORT in parts and not (folder / METHODS).exists():
        parts.add(NUMBERS)
    rebuilt = []
    # The report is set from the other parts.
    for part in sorted(parts, key=lambda part: (part == REPORT, part)):
        try:
            _write(layout, study, _choice(layout, study, configured, part), part)
            rebuilt += [file.name for file in _files_of(layout, study, part) if not file.name.endswith(".caption.tex")]
        except UserError as error:
            announce(f"{(folder / part).resolve()} still shows the study as it was. {str(error).rstrip('.')}")
    if rebuilt:
        announce(f"Rebuilt in {folder.resolve()}: {', '.join(rebuilt)}")


def _choice(layout: Layout, study: str, configured: Paper, part: str) -> Paper:
    """The config's choice if it has one, and else that of the last `care-eval paper`."""
    cells = read_cells(layout, record := read_record(layout.stored_record(study)))
    if partial_of(cells):
        raise UserError("Some cells have failed.")
    is_text = part in (NUMBERS, REPORT)
    if part in _exhibits(configured) or (is_text and configured != Paper()):
        return configured
    try:
        paper = Paper.model_validate(read_json(layout.paper_choice(study, part))["paper"])
    except (DamagedFile, KeyError, ValueError):
        if is_text:
            return configured
        raise UserError("Its choices are not known: repeat its `care-eval paper`, or delete it.") from None
    # What has left the study needs no name.
    names = {}
    for name, shown in paper.names.items():
        with suppress(UserError):
            checked_names({name: shown}, cells, plugins_of(layout, record))
            names[name] = shown
    return paper.model_copy(update={"names": names})


def _exhibits(paper: Paper) -> list[str]:
    return [*(f"{name}.tex" for name in paper.tables), *(f"{name}.pdf" for name in paper.figures)]


def _files_of(layout: Layout, study: str, part: str) -> list[Path]:
    if part == NUMBERS:
        return [layout.paper(study, name) for name in TEXT_FILES]
    file = layout.paper(study, part)
    return [file] if part == REPORT else [file, caption_file(file)]


def _write(layout: Layout, study: str, paper: Paper, part: str) -> None:
    record = layout.stored_record(study)
    if part == NUMBERS:
        write_text_parts(layout, record, paper)
    elif part == REPORT:
        write_report(layout, record, paper)
    else:
        write_exhibit(layout, record, paper, part)


def write_text_parts(layout: Layout, record: Path, paper: Paper) -> None:
    """Write numbers.tex, methods.tex and references.bib."""
    study = read_record(record)
    cells = read_cells(layout, study)
    tests = [read_cells(layout, study, name) for name in tables_of_tests(study.tables)]
    errors = read_input("errors_by_document", layout, study, cells)
    names = checked_names(paper.names, cells, plugins_of(layout, study))
    methods = Methods(layout.store, study, cells, names)
    before = _content(layout.paper(study.name, NUMBERS)).decode(errors="replace")
    parts: dict[str, str | bytes] = {
        NUMBERS: numbers_text(cells, tests, errors, names, before),
        METHODS: methods.text,
        BIBLIOGRAPHY: _extended(_content(layout.paper(study.name, BIBLIOGRAPHY)), methods.bibliography),
    }
    for file, content in parts.items():
        Ledger.of_study(layout, study.name).write(layout.paper(study.name, file), content)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _extended(present: bytes, cited: str) -> bytes:
    """A bibliography only grows, since the article may cite any entry of it, and the author's own too."""
    keys = {key.lower() for key in _BIBTEX_KEY.findall(present)}
    entries = cited.encode().strip().split(b"\n\n")
    lacking = [entry + b"\n" for entry in entries if _BIBTEX_KEY.findall(entry)[0].lower() not in keys]
    return b"\n".join([present, *lacking] if present else lacking)
