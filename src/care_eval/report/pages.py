"""A figure's type: its sizes, how texts are fitted into their room, and how the page is written as a vector PDF."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import fontTools.subset
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator

from care_eval.report.wording import one_line
from care_eval.study.strategies import strategy_rank

RC: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Markers at the ends of an axis are then whole.
    "axes.xmargin": 0.07,
    "axes.ymargin": 0.09,
    "axes.titlepad": 4,
    "axes.labelpad": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "errorbar.capsize": 1.5,
    # A dollar sign in a model's name is text.
    "text.parse_math": False,
    "axes.labelsize": 7.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
}
# A legend's key with the space on both of its sides.
_KEY_INCHES = 0.35
_LINE_INCHES, _LEGEND_GAP_INCHES, _TICK_GAP_INCHES = 0.16, 0.08, 0.04
_LAYOUT_TABLES = ["GSUB", "GPOS", "GDEF", "MATH", "kern"]


@contextmanager
def house_style() -> Iterator[None]:
    """Pages are made and saved within this, so that the user's matplotlibrc changes nothing."""
    with matplotlib.style.context(["default", RC]):
        yield


def _inches(text: str, font: FontProperties) -> float:
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def wrapped(text: str, inches: float, font: FontProperties) -> str:
    """Lines break at spaces, and after the hyphens of a word that is longer than a line."""
    lines = [""]
    for word in one_line(text).split():
        for part in re.split(r"(?<=\w-)", f"{word} ") if _inches(word, font) > inches else [f"{word} "]:
            if lines[-1] and _inches((lines[-1] + part).rstrip(), font) > inches:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.rstrip() for line in lines)


def fit(text: Text, inches: float) -> None:
    """Wraps it. Only a word that is too long by itself makes the type smaller."""
    font = text.get_fontproperties()
    if text.get_text():
        text.set_text(wrapped(text.get_text(), inches, font))
        text.set_fontsize(font.get_size() * min(1, inches / _inches(text.get_text(), font)))


def thin_out_ticks(axes: Axes) -> None:
    """A tick that we placed loses its label if that would touch the one before it."""
    if axes.name == "polar" or not isinstance(axes.xaxis.get_major_locator(), FixedLocator):
        return
    font, ticks, labels, end = FontProperties(size=RC["xtick.labelsize"]), axes.get_xticks(), [], -math.inf
    for tick, label in zip(ticks, axes.xaxis.get_major_formatter().format_ticks(list(ticks)), strict=True):
        middle, half = axes.transData.transform((tick, 1))[0] / axes.figure.dpi, _inches(label, font) / 2
        labels.append(label if middle - half > end + _TICK_GAP_INCHES else "")
        end = middle + half if labels[-1] else end
    axes.set_xticks(ticks, labels)


def add_legend(page: Figure, keys: Iterable[Artist]) -> float:
    """Sets each key once below the panels, the strategies' first and in their order. Gives the legend's height."""
    distinct = {(entry.get_label(), getattr(entry, "get_marker", str)()): entry for entry in keys}.values()
    strategies = [each for each in distinct if each.get_gid()]
    shown = sorted(strategies, key=lambda each: strategy_rank(str(each.get_gid())))
    shown += [each for each in distinct if each not in strategies]
    if not shown:
        return 0
    font, room = FontProperties(size=RC["legend.fontsize"]), page.get_figwidth()
    labels = [wrapped(str(entry.get_label()), room - 2 * _KEY_INCHES, font) for entry in shown]
    widths = [_KEY_INCHES + _inches(label, font) for label in labels]
    most = next((n for n in range(len(shown), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room), 1)
    spacing = {"columnspacing": 1.0, "handletextpad": 0.4, "labelspacing": 0.3, "borderpad": 0, "borderaxespad": 0.3}
    legend = page.legend(shown, labels, loc="outside lower center", ncols=most, **spacing)
    for text in legend.texts:
        fit(text, room - _KEY_INCHES)
    return (legend.get_window_extent().height / page.dpi) + _LEGEND_GAP_INCHES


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
