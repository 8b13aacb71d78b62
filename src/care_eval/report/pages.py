"""Writing a figure as a vector PDF of one page."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import fontTools.subset
import matplotlib.style
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.figure import Figure
from matplotlib.text import Text

from care_eval.report.style import RC, fit

_LINE_INCHES = 0.16
_LAYOUT_TABLES = ["GSUB", "GPOS", "GDEF", "MATH", "kern"]


@contextmanager
def house_style() -> Iterator[None]:
    """Pages are made and saved within this, so that the user's matplotlibrc changes nothing."""
    with matplotlib.style.context(["default", RC]):
        yield


def captioned(page: Figure, legend: str, warning: str = "") -> Figure:
    """Its label becomes its whole caption. A partial study's warning opens that, and stands on the page too."""
    page.set_label(" ".join(filter(None, [warning, legend, str(page.get_label())])))
    if warning:
        text = page.suptitle(warning, color="firebrick", fontweight="bold", fontsize=RC["font.size"])
        fit(text, 0.95 * page.get_figwidth())
        page.set_figheight(page.get_figheight() + _LINE_INCHES * len(text.get_text().splitlines()))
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
    write_pdf(BytesIO(), page)


def write_pdf(path: Path | BytesIO, page: Figure) -> None:
    """The caption is the file's subject. It has no date, so that its bytes never vary."""
    with house_style(), _plain_fonts():
        _settle(page)
        page.savefig(path, format="pdf", metadata={"CreationDate": None, "Subject": page.get_label()})


def _settle(page: Figure) -> None:
    """Does without two costs of saving: a second embedding of each font, and a whole drawing only to lay it out."""
    # Before matplotlib 3.11 there are no ligatures.
    for text in page.findobj(Text) if hasattr(Text, "set_fontfeatures") else ():
        text.set_fontfeatures(["-liga"])
    if engine := page.get_layout_engine():
        FigureCanvasPdf(page)
        engine.execute(page)
        page.set_layout_engine(None)
