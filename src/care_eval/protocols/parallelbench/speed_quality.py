"""ParallelBench's mean score against tokens per step, with a line per method."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from care_eval.protocols.parallelbench.names import corpus_label
from care_eval.protocols.parallelbench.pbx import LEVELS
from care_eval.protocols.parallelbench.tables import UNSWEPT, speed_quality_curves, strategy_of
from care_eval.report.curve_figures import draw_curve, scale_cost
from care_eval.report.look import setting_text
from care_eval.report.pages import captioned, house_style, write_pdf
from care_eval.report.panels import Group, one_page
from care_eval.report.style import GREY
from care_eval.study.declarations.axis import optional_levels
from care_eval.study.exhibits import PAGE_INCHES

_PANEL_INCHES = 1.6


def page(cells: pd.DataFrame) -> Iterator[Figure]:
    return _page(list(speed_quality_curves(cells)))


def save(path: Path, curves: Sequence[tuple[dict[str, Any], pd.DataFrame]], caption: str) -> None:
    with house_style():
        (drawn,) = _page(curves)
        write_pdf(path, captioned(drawn, caption))


def _page(curves: Sequence[tuple[dict[str, Any], pd.DataFrame]]) -> Iterator[Figure]:
    """A panel per model and variant."""
    if not curves:
        empty = Figure(figsize=(PAGE_INCHES, 1))
        empty.text(0.5, 0.5, "No cell has both a score and one of ParallelBench's methods.", ha="center", color=GREY)
        yield empty
    groups = []
    for about, points in curves:
        levels = {name: about[name] for name in UNSWEPT if about.get(name)} | optional_levels(about)
        variant = [" and ".join(map(corpus_label, about["editions"])), *starmap(setting_text, levels.items())]
        tasks = " to ".join(map(str, dict.fromkeys([points["tasks"].min(), points["tasks"].max()])))
        setting, panel = {"model": str(about["model"]), "variant": ", ".join(variant)}, partial(_draw, points=points)
        groups.append(Group(setting, [[panel]], [f"Tasks in each mean: {tasks}"], _PANEL_INCHES, _PANEL_INCHES))
    yield from one_page(groups)


def _draw(axes: Axes, points: pd.DataFrame) -> list[Artist]:
    for level in LEVELS:
        axes.axhline(level, color=GREY, linewidth=0.4, linestyle=":")
        axes.annotate(f"PB{level}", (1, level), xycoords=("axes fraction", "data"), va="center", color=GREY, size=6)
    lines = points.assign(strategy=points["method"].map(strategy_of)).groupby("strategy", sort=False)
    keys = [draw_curve(axes, own, "speed", "score") for _, own in lines]
    scale_cost(axes, "speed", points["speed"], "Tokens per step")
    axes.set(ylabel="Mean score (%)", ylim=(-4, 104))
    return keys
