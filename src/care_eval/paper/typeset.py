"""A study as one PDF: its methods, tables, figures and references, set by pdflatex."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from care_eval.analysis.groups import judged_metrics
from care_eval.errors import UserError
from care_eval.paper.exhibits import checked_names, chosen_table, plugins_of, write_figure
from care_eval.planning.products import find_product
from care_eval.planning.record import StudyRecord
from care_eval.report.latex import breakable
from care_eval.report.look import Names, in_prose
from care_eval.stages.listings import is_scored
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import read_cells
from care_eval.store.ownership import Ledger
from care_eval.study.exhibits import BIBLIOGRAPHY, METHODS, PAGE_INCHES, REPORT, Exhibit, Paper
from care_eval.study.layout import Layout

#: After the conclusions, the order in which the CaRE paper numbers them. Others follow.
_ORDER = {
    "table": (
        "conclusions",
        *("nfe_audit", "compute_matched", "deterministic", "stochasticity", "contrasts", "anova", "remask_fraction"),
        *("humaneval", "seeds", "gsm8k", "hellaswag", "acceptance", "leaderboard"),
    ),
    "figure": (
        *("workflow", "nfe_audit", "pareto", "mauve_vs_nfe", "token_stability", "frontier_overlay", "interaction"),
        *("replacement_rate", "diversity", "strategy_profiles"),
    ),
}
# Each has a row for every cell, every pair of them, or every number of the paper.
_TOO_LONG = ("cells", "by_document", "reversals", "reproduction")
_PREAMBLE = rf"""\documentclass{{article}}
\usepackage[textwidth={PAGE_INCHES}in,textheight=9in]{{geometry}}
\usepackage{{array,booktabs,longtable,graphicx}}
\pdfsuppressptexinfo=-1 \pdftrailerid{{}} \pdfinfoomitdate=1
\raggedbottom\raggedright
"""


def write_report(layout: Layout, record: Path, paper: Paper) -> None:
    """Needs the files of `write_text_parts`."""
    if not all(map(shutil.which, ("pdflatex", "bibtex"))):
        raise UserError(
            "The report needs pdflatex and bibtex; all else in the folder `paper` builds without them. "
            "On Debian or Ubuntu: apt install texlive-latex-recommended. Elsewhere, install TeX Live or MacTeX."
        )
    study = read_record(record)
    names = checked_names(paper.names, read_cells(layout, study), plugins_of(layout, study))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file in (METHODS, BIBLIOGRAPHY):
            shutil.copyfile(layout.paper(study.name, file), folder / file)
        body = [rf"\section*{{The study {breakable(study.name)}}}", r"\input{methods}"]
        body += [*_tables(layout, study, paper, names), *_figures(layout, study, paper, names, folder)]
        body += [r"\bibliographystyle{unsrt}", r"\bibliography{references}"]
        document = "\n".join([_PREAMBLE, r"\begin{document}", *body, r"\end{document}", ""])
        (folder / "report.tex").write_text(document, encoding="utf-8")
        compile_tex(folder / "report.tex", cites=True)
        Ledger.of_study(layout, study.name).write(layout.paper(study.name, REPORT), (folder / REPORT).read_bytes())


def compile_tex(file: Path, cites: bool = False) -> str:
    """Gives the last run's log. Tables that break over pages, and citations, settle in later runs."""
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", file.name]
    for command in [latex, ["bibtex", file.stem], latex, latex] if cites else [latex, latex]:
        done = subprocess.run(
            command, cwd=file.parent, capture_output=True, env=os.environ | {"max_print_line": "1000"}
        )
        said = done.stdout.decode(errors="replace")
        if done.returncode:
            cause = re.search(r"^!.*", said, re.MULTILINE)
            raise UserError(f"{command[0]} failed: {cause[0] if cause else said[-300:]}")
    return said


def in_order(kind: str, built: tuple[str, ...]) -> list[str]:
    return sorted((name for name in built if name not in _TOO_LONG), key=lambda name: (*_ORDER[kind], name).index(name))


def _tables(layout: Layout, study: StudyRecord, paper: Paper, names: Names) -> Iterator[str]:
    exhibits = [*paper.tables.values(), *(_short(layout, study, name) for name in in_order("table", study.tables))]
    for number, exhibit in enumerate(exhibits, start=1):
        tabular, caption = chosen_table(layout, study, exhibit, names)
        yield from (r"\par\bigskip\pagebreak[2]" + _captioned(f"Table {number}", caption) + r"\nopagebreak", tabular)


def _short(layout: Layout, study: StudyRecord, name: str) -> Exhibit:
    """A table that repeats its rows for each metric has those of each task's main one."""
    table, cells = read_cells(layout, study, name), read_cells(layout, study)
    main = {judged_metrics(group)[0] for _, group in cells.groupby("task")} & {*table.get("metric", ())}
    return Exhibit(of=name, where={"metric": tuple(sorted(main))} if main and name != "tuning" else {})


def _figures(layout: Layout, study: StudyRecord, paper: Paper, names: Names, folder: Path) -> Iterator[str]:
    exhibits = [*paper.figures.values(), *(Exhibit(of=name) for name in in_order("figure", study.figures))]
    has_samples = is_scored(layout.store, study)
    for number, exhibit in enumerate(exhibits, start=1):
        figure, file = find_product("figure", exhibit.of), folder / f"figure{number}.pdf"
        if figure.reads_samples and not has_samples:
            # A clone has such a figure, and not the samples to draw it again.
            shutil.copyfile(layout.figure(study.name, figure.name), file)
            caption = in_prose(figure.caption)
        else:
            caption = write_figure(layout, study, exhibit, names, Ledger.beside(file), file)
        for page in range(1, len(re.findall(rb"/Type /Page\b", file.read_bytes())) + 1):
            yield rf"\par\bigskip\centerline{{\includegraphics[page={page}]{{{file.stem}}}}}"
        yield r"\nopagebreak" + _captioned(f"Figure {number}", caption)


def _captioned(label: str, caption: str) -> str:
    return rf"{{\small\interlinepenalty=10000 \noindent\textbf{{{label}.}} {breakable(caption)}\par}}"
