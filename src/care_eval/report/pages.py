"""Laying a figure's panels out on the pages of a vector PDF."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import fill
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure, SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.style import GREY, RC
from care_eval.report.wording import details, heading

WIDTH_INCHES, ROW_INCHES, _PAGE_INCHES = 7.0, 3.0, 9.0
_CAPTION_CHARACTERS, _WARNING_INCHES = 140, 0.2


class Warned(str):
    """A caption that opens with a warning, which is also printed at the top of every page."""

    warning: str

    def __new__(cls, caption: str, warning: str) -> "Warned":
        text = super().__new__(cls, f"{warning} {caption}".lstrip())
        text.warning = warning
        return text


class _Pages(PdfPages):
    warning = ""

    def savefig(self, figure: Any = None, **options: Any) -> None:
        if self.warning:
            figure.text(0.5, 0.995, self.warning, ha="center", va="top", color="firebrick", fontweight="bold")
            if (engine := figure.get_layout_engine()) is not None:
                engine.set(rect=(0, 0, 1, 1 - _WARNING_INCHES / figure.get_figheight()))
        super().savefig(figure, **options)


@contextmanager
def pdf_pages(path: Path, caption: str = "") -> Iterator[PdfPages]:
    """Neither the date nor the user's matplotlibrc changes a byte."""
    metadata = {"CreationDate": None, "Subject": str(caption)}
    with matplotlib.style.context(["default", RC]), _Pages(path, metadata=metadata) as pdf:
        pdf.warning = caption.warning if isinstance(caption, Warned) else ""
        yield pdf


def save_pdf(
    path: Path,
    draw: Callable[[SubFigure, SettingView], None],
    views: Sequence[SettingView],
    row_inches: float = ROW_INCHES,
    caption: str = "",
) -> None:
    """A row of panels per setting."""
    rows = int(_PAGE_INCHES // row_inches)
    with pdf_pages(path, caption) as pdf:
        for start in range(0, len(views), rows):
            shown = views[start : start + rows]
            page = Figure(figsize=(WIDTH_INCHES, row_inches * len(shown)), layout="constrained")
            for row, view in zip(page.subfigures(len(shown), squeeze=False)[:, 0], shown, strict=True):
                # A figure of their own, so that the panels' legend keeps clear of the title and the note.
                draw(row.subfigures(squeeze=False)[0, 0], view)
                row.suptitle(heading(view.setting), fontweight="bold", fontsize=9)
                lines = filter(None, [details(view.setting), " ".join(view.shortfalls)])
                row.supxlabel("\n".join(fill(line, _CAPTION_CHARACTERS) for line in lines), fontsize=6.5, color=GREY)
            pdf.savefig(page)


def save_blank(path: Path, caption: str) -> None:
    with pdf_pages(path, caption) as pdf:
        pdf.savefig(Figure(figsize=(WIDTH_INCHES, 1)))
