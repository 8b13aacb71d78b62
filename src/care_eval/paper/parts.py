"""The files of the folder `paper`: written as an author chooses, and again whenever their study changes."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from care_eval.analysis.cells import partial_of
from care_eval.errors import UserError
from care_eval.events import announce
from care_eval.paper.exhibits import Exhibits, checked_names
from care_eval.paper.methods import Methods
from care_eval.paper.numbers import numbers_text
from care_eval.paper.typeset import report_pdf
from care_eval.planning.products import tables_of_tests
from care_eval.planning.record import StudyRecord
from care_eval.report.latex import as_caption
from care_eval.stages.record import is_part, read_record
from care_eval.stages.report.draw import save_figure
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
    files = [layout.paper(study, name) for part in parts for name in _files_of(part)]
    captions = [caption_file(layout.paper(study, name)) for name in _exhibits(paper)]
    is_ours = partial(is_part, Ledger.of_study(layout, study))
    for file in (*files, *captions):
        # A bibliography is only ever added to.
        if file.name != BIBLIOGRAPHY:
            advice = "Move it." if file.name in (*TEXT_FILES, REPORT) else "Give --into another name."
            refuse_unless(is_ours, file, f"exists, and care-eval did not write it. {advice}")
    for part in parts:
        write_part(layout, layout.stored_record(study), paper, part)
        write_json(layout.paper_choice(study, part), {"paper": paper.model_dump(mode="json")})
    return files


def chosen_figure(layout: Layout, study: StudyRecord, paper: Paper) -> Figure:
    """Draws the one figure of `paper`, and writes nothing."""
    (exhibit,) = paper.figures.values()
    return Exhibits(layout, study, paper).page(exhibit)


def rebuild_outdated(layout: Layout, study: str, configured: Paper) -> None:
    """A part that cannot be made of the study as it is now stays, so that the article still compiles."""
    ledger, folder, record = Ledger.of_study(layout, study), layout.paper(study), layout.stored_record(study)
    outdated = [file.name for file in folder.iterdir() if ledger.is_outdated(file)]
    parts = {NUMBERS if name in TEXT_FILES else name for name in outdated if not name.endswith(".caption.tex")}
    # A clone has the report without the text that it is set from.
    if REPORT in parts and not (folder / METHODS).exists():
        parts.add(NUMBERS)
    rebuilt: list[str] = []
    # The report is set from the other parts.
    for part in sorted(parts, key=lambda part: (part == REPORT, part)):
        try:
            write_part(layout, record, _choice(Exhibits(layout, read_record(record), configured), part), part)
            rebuilt += _files_of(part)
        except UserError as error:
            announce(f"{(folder / part).resolve()} still shows the study as it was. {str(error).rstrip('.')}")
    if rebuilt:
        announce(f"Rebuilt in {folder.resolve()}: {', '.join(rebuilt)}")


def _choice(exhibits: Exhibits, part: str) -> Paper:
    """The config's choice if it has one, and else that of the last `care-eval paper`."""
    if partial_of(exhibits.cells):
        raise UserError("Some cells have failed.")
    configured, is_text = exhibits.paper, part in (NUMBERS, REPORT)
    if part in _exhibits(configured) or (is_text and configured != Paper()):
        return configured
    try:
        paper = Paper.model_validate(read_json(exhibits.layout.paper_choice(exhibits.study.name, part))["paper"])
    except (DamagedFile, KeyError, ValueError):
        if is_text:
            return configured
        raise UserError("Its choices are not known: repeat its `care-eval paper`, or delete it.") from None
    # What has left the study needs no name.
    names = {}
    for name, shown in paper.names.items():
        with suppress(UserError):
            checked_names({name: shown}, exhibits.cells, exhibits.plugins)
            names[name] = shown
    return paper.model_copy(update={"names": names})


def _exhibits(paper: Paper) -> list[str]:
    return [*(f"{name}.tex" for name in paper.tables), *(f"{name}.pdf" for name in paper.figures)]


def _files_of(part: str) -> tuple[str, ...]:
    return TEXT_FILES if part == NUMBERS else (part,)


def write_part(layout: Layout, record: Path, paper: Paper, file: str) -> None:
    """`file` is a table's name with .tex, a figure's with .pdf, the report, or numbers.tex for all of the text's."""
    exhibits = Exhibits(layout, study := read_record(record), paper)
    target, ledger = layout.paper(study.name, file), exhibits.ledger
    if file == NUMBERS:
        for name, content in _text_files(exhibits, target.parent).items():
            ledger.write(target.with_name(name), content)
    elif file == REPORT:
        ledger.write(target, report_pdf(exhibits))
    elif target.suffix == ".pdf":
        save_figure(ledger, target, exhibits.page(paper.figures[target.stem]))
    else:
        printed = exhibits.printed(paper.tables[target.stem])
        ledger.write(target, printed.latex)
        ledger.write(caption_file(target), as_caption(printed.caption, f"tab:{target.stem}"))


def _text_files(exhibits: Exhibits, folder: Path) -> dict[str, str | bytes]:
    study, cells, names = exhibits.study, exhibits.cells, exhibits.names
    tests = list(map(exhibits.table, tables_of_tests(study.tables)))
    methods = Methods(exhibits.layout.store, study, cells, names)
    before = _content(folder / NUMBERS).decode(errors="replace")
    return {
        NUMBERS: numbers_text(cells, tests, exhibits.errors, names, before),
        METHODS: methods.text,
        BIBLIOGRAPHY: _extended(_content(folder / BIBLIOGRAPHY), methods.bibliography),
    }


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _extended(present: bytes, cited: str) -> bytes:
    """A bibliography only grows, since the article may cite any entry of it, and the author's own too."""
    keys = {key.lower() for key in _BIBTEX_KEY.findall(present)}
    entries = cited.encode().strip().split(b"\n\n")
    lacking = [entry + b"\n" for entry in entries if _BIBTEX_KEY.findall(entry)[0].lower() not in keys]
    return b"\n".join([present, *lacking] if present else lacking)
