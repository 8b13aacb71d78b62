"""A study as one PDF: its conclusions, methods, tables, figures and references, set by pdflatex."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from care_eval.analysis.groups import by_setting
from care_eval.errors import UserError
from care_eval.paper.exhibits import Exhibits
from care_eval.planning.products import find_product
from care_eval.report.latex import breakable
from care_eval.report.names import in_prose, printed_sentences
from care_eval.report.pages import write_pdf
from care_eval.report.wording import printed_settings
from care_eval.stages.listings import is_scored
from care_eval.study.exhibits import BIBLIOGRAPHY, METHODS, PAGE_INCHES, REPORT, Exhibit

#: The order in which the CaRE paper numbers them. Others follow.
_ORDER = {
    "table": (
        *("nfe_audit", "compute_matched", "deterministic", "stochasticity", "contrasts", "anova", "remask_fraction"),
        *("humaneval", "seeds", "gsm8k", "hellaswag", "acceptance", "leaderboard"),
    ),
    "figure": (
        *("workflow", "nfe_audit", "pareto", "mauve_vs_nfe", "token_stability", "frontier_overlay", "interaction"),
        *("replacement_rate", "diversity", "strategy_profiles"),
    ),
}
#: The first of these that a study has is its main figure.
_MAIN_FIGURES = ("speed_quality", "frontier", "curves", "pareto", "metrics_vs_nfe")
# These have a row for every cell, pair of cells or reported number, or show again what the report has already.
_LEFT_OUT = (
    *("cells", "by_document", "reversals", "reproduction"),
    *("conclusions", "checklist", "gap_heatmap", "effect_sizes"),
)
_MOST_CONCLUSIONS = 12
_MARGIN_INCHES = 2
_PREAMBLE = rf"""\documentclass{{article}}
\usepackage[textwidth={PAGE_INCHES + _MARGIN_INCHES}in,textheight=10in,footskip=0.3in]{{geometry}}
\usepackage{{array,booktabs,longtable,graphicx,multicol}}
\pdfsuppressptexinfo=-1 \pdftrailerid{{}} \pdfinfoomitdate=1
\raggedbottom\raggedright\renewcommand{{\refname}}{{\large References}}
\renewcommand{{\topfraction}}{{1}}\renewcommand{{\bottomfraction}}{{1}}\renewcommand{{\textfraction}}{{0}}
\renewcommand{{\floatpagefraction}}{{0.9}}\extrafloats{{100}}
\setcounter{{topnumber}}{{9}}\setcounter{{bottomnumber}}{{9}}\setcounter{{totalnumber}}{{9}}
"""


def report_pdf(exhibits: Exhibits) -> bytes:
    """Needs the study's methods.tex and references.bib."""
    if not all(map(shutil.which, ("pdflatex", "bibtex"))):
        raise UserError(
            "The report needs pdflatex and bibtex; all else in the folder `paper` builds without them. "
            "On Debian or Ubuntu: apt install texlive-latex-recommended. Elsewhere, install TeX Live or MacTeX."
        )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file in (METHODS, BIBLIOGRAPHY):
            shutil.copyfile(exhibits.layout.paper(exhibits.study.name, file), folder / file)
        lines = [_PREAMBLE, r"\begin{document}", *_Report(exhibits, folder).body(), r"\end{document}", ""]
        (folder / "report.tex").write_text("\n".join(lines), encoding="utf-8")
        compile_tex(folder / "report.tex", cites=True)
        return (folder / REPORT).read_bytes()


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


def in_order(kind: str, built: Iterable[str]) -> list[str]:
    return sorted((name for name in built if name not in _LEFT_OUT), key=lambda name: (*_ORDER[kind], name).index(name))


class _Report:
    def __init__(self, exhibits: Exhibits, folder: Path) -> None:
        self._exhibits, self._folder, self._counts = exhibits, folder, Counter[str]()
        self._setting = printed_settings([setting for setting, _ in by_setting(exhibits.cells)], exhibits.names)[1]

    def body(self) -> Iterator[str]:
        study, paper = self._exhibits.study, self._exhibits.paper
        tables = [name for name in study.tables if name == "main"]
        figures = [name for name in _MAIN_FIGURES if name in study.figures][:1]
        yield rf"\section*{{The study {breakable(study.name)}}}"
        yield _in_columns(*self._conclusions())
        yield from (self._table(Exhibit(of=name)) for name in tables)
        yield from (self._figure(Exhibit(of=name)) for name in figures)
        yield _in_columns(
            r"\subsection*{Methods}\input{methods}", r"\bibliographystyle{unsrt}\bibliography{references}"
        )
        yield from (*map(self._table, paper.tables.values()), *map(self._figure, paper.figures.values()))
        yield from (self._table(Exhibit(of=name)) for name in in_order("table", study.tables) if name not in tables)
        yield from (self._figure(Exhibit(of=name)) for name in in_order("figure", study.figures) if name not in figures)

    def _conclusions(self) -> Iterator[str]:
        """Those of the rows that the table `main` has."""
        table, names = self._exhibits.conclusions(), self._exhibits.names
        if table.empty:
            return
        budgeted = table[table["budget"].notna()]
        settings, groups = zip(*by_setting(budgeted if len(budgeted) else table), strict=True)
        for title, rows in zip(printed_settings(settings, names)[0], groups, strict=True):
            yield rf"\subsection*{{{breakable(f'Conclusions: {title}' if title else 'Conclusions')}}}"
            sentences = printed_sentences(rows.head(_MOST_CONCLUSIONS), self._exhibits.cells, names)
            for word, sentence in zip(rows["conclusion"], sentences, strict=False):
                yield rf"\textbf{{{word.capitalize()}.}} {breakable(sentence)}\par"
            if len(rows) > len(sentences):
                yield rf"{len(rows) - len(sentences)} more are in the study's table of conclusions.\par"

    def _table(self, exhibit: Exhibit) -> str:
        printed = self._exhibits.printed(exhibit)
        caption = self._captioned("Table", printed.caption)
        if printed.is_long or exhibit.inches > PAGE_INCHES:
            return f"\\clearpage {caption}\n{printed.latex}"
        return _beside("table", caption, printed.latex)

    def _figure(self, exhibit: Exhibit) -> str:
        layout, study = self._exhibits.layout, self._exhibits.study
        figure, file = find_product("figure", exhibit.of), self._folder / f"figure{self._counts['Figure']}.pdf"
        if figure.reads_samples and not is_scored(layout.store, study):
            # A clone has such a figure, and not the samples to draw it again.
            shutil.copyfile(layout.figure(study.name, figure.name), file)
            caption = in_prose(figure.caption)
        else:
            page = self._exhibits.page(exhibit, trims=exhibit not in self._exhibits.paper.figures.values())
            write_pdf(file, page)
            caption = str(page.get_label())
        picture = rf"\centering\includegraphics[width={min(exhibit.inches, PAGE_INCHES)}in]{{{file.stem}}}"
        return _beside("figure", self._captioned("Figure", caption), picture)

    def _captioned(self, kind: str, caption: str) -> str:
        """What holds for the whole study is said in the first caption alone."""
        if self._counts.total():
            caption = caption.replace(self._setting, "")
        self._counts[kind] += 1
        return rf"{{\scriptsize\textbf{{{kind} {self._counts[kind]}.}} {breakable(caption)}\par}}"


def _in_columns(*texts: str) -> str:
    return "\n".join([r"\begin{multicols}{2}\footnotesize\parskip=3pt", *texts, r"\end{multicols}"])


def _beside(kind: str, caption: str, content: str) -> str:
    """A float with its caption in the margin, so that a page holds several."""
    left = rf"\begin{{minipage}}[t]{{{_MARGIN_INCHES - 0.15:g}in}}\vspace{{0pt}}\raggedright {caption}\end{{minipage}}"
    right = rf"\begin{{minipage}}[t]{{{PAGE_INCHES}in}}\vspace{{0pt}}{content}\end{{minipage}}"
    return rf"\begin{{{kind}}}[!htbp]{left}\hfill{right}\end{{{kind}}}"
