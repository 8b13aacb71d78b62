"""Laying a figure's panels out on pages, and writing those as a vector PDF."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import compress
from pathlib import Path
from typing import Any

import fontTools.subset
import matplotlib.style
import pandas as pd
from matplotlib.backends.backend_pdf import FigureCanvasPdf, PdfPages
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from care_eval.analysis.groups import SETTING_AXES
from care_eval.analysis.views import SettingView
from care_eval.report.look import in_prose, look
from care_eval.report.style import RC, add_title
from care_eval.report.wording import details, heading

ROW_INCHES = 2.2
_LAYOUT_TABLES = ["GSUB", "GPOS", "GDEF", "MATH", "kern"]
_WARNING_INCHES = 0.2


@dataclass(frozen=True)
class RowPerSetting:
    """Makes a figure's pages, one for each setting that it applies to."""

    draw: Callable[[SubFigure, SettingView], None]
    applies: Callable[[SettingView], bool] = lambda view: view.is_text
    row_inches: float = ROW_INCHES

    def __call__(self, views: Sequence[SettingView], table: pd.DataFrame | None = None) -> Iterator[Figure]:
        """Each view is given its own rows of the `table`."""
        if table is not None:
            views = _with_their_rows(views, table)
        for view in filter(self.applies, views):
            page = new_page(self.row_inches)
            self.draw(page.subfigures(squeeze=False)[0, 0], view)
            add_heading(page, view)
            yield page


def add_heading(page: Figure, view: SettingView) -> None:
    """The caption then opens with the page's setting."""
    named = {name: look().names.get(view.setting[name], view.setting[name]) for name in ("model", "task")}
    add_title(page, heading(named), f"{details(view.setting)}. {' '.join(view.shortfalls)}")


def _with_their_rows(views: Sequence[SettingView], table: pd.DataFrame) -> list[SettingView]:
    """Rows without a level of an axis, as an ANOVA's over that axis, get one view that names no level of it."""
    found: dict[tuple[Any, ...], SettingView] = {}
    for view in views:
        names = [name for name in SETTING_AXES if name in view.setting]
        axes = table.reindex(columns=names)
        is_about = (axes.isna() | (axes == [view.setting[name] for name in names])).all(axis=1)
        rows = table[is_about & (table["setup"] == view.setting["setup"])]
        for are_missing, own in rows.groupby([axes[name].isna() for name in names]):
            spanned = list(compress(names, are_missing))
            setting = {name: value for name, value in view.setting.items() if name not in spanned}
            found.setdefault(tuple(setting.items()), replace(view, setting=setting, table=own))
    return list(found.values())


def new_page(inches_high: float) -> Figure:
    return Figure(figsize=(look().inches, inches_high), layout="constrained")


def figure_caption(pages: Sequence[Figure], legend: str) -> str:
    """The legend and what each page has to say, as plain text."""
    notes = [str(page.get_label()) for page in pages]
    if len(pages) > 1:
        notes = [f"Page {number}: {note}" for number, note in enumerate(notes, start=1)]
    return " ".join([in_prose(legend), *notes]).strip()


@contextmanager
def house_style() -> Iterator[None]:
    """Pages are made and saved within this, so that the user's matplotlibrc changes nothing."""
    with matplotlib.style.context(["default", RC]):
        yield


def warned(page: Figure, warning: str) -> Figure:
    if warning:
        page.text(0.5, 0.995, warning, ha="center", va="top", color="firebrick", fontweight="bold")
        if isinstance(engine := page.get_layout_engine(), ConstrainedLayoutEngine):
            engine.set(rect=(0, 0, 1, 1 - _WARNING_INCHES / page.get_figheight()))
    return page


@contextmanager
def _plain_fonts() -> Iterator[None]:
    """A PDF places each glyph itself, and cutting a font's layout tables down would take a third of a figure's time."""
    dropped = getattr(fontTools.subset.Options, "_drop_tables_default", [])
    dropped += _LAYOUT_TABLES
    try:
        yield
    finally:
        del dropped[-len(_LAYOUT_TABLES) :]


def rehearse() -> None:
    """Draws a page into nothing, so that what matplotlib sets up at first use is there for all forks."""
    with house_style():
        page = Figure(layout="constrained")
        page.subplots().semilogy([1, 100], label="line")
        page.legend()
    write_pdf(BytesIO(), [page], "")


def write_pdf(path: Path | BytesIO, pages: Iterable[Figure], caption: str) -> None:
    """The caption, with the pages' notes, is the file's subject. It has no date, so that its bytes never vary."""
    with house_style(), _plain_fonts():
        pages = list(pages)
        with PdfPages(path, metadata={"CreationDate": None, "Subject": figure_caption(pages, caption)}) as pdf:
            for page in pages:
                _settle(page)
                pdf.savefig(page)


def _settle(page: Figure) -> None:
    """Does without two costs of saving: a second embedding of each font, and a whole drawing only to lay it out."""
    # Before matplotlib 3.11 there are no ligatures.
    for text in page.findobj(Text) if hasattr(Text, "set_fontfeatures") else ():
        text.set_fontfeatures(["-liga"])
    if engine := page.get_layout_engine():
        FigureCanvasPdf(page)
        engine.execute(page)
        page.set_layout_engine(None)
