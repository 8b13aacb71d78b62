"""ParallelBench's mean score against tokens per step, with a line per method."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from care_eval.protocols.parallelbench.names import corpus_label
from care_eval.protocols.parallelbench.pbx import LEVELS
from care_eval.protocols.parallelbench.tables import UNSWEPT, speed_quality_curves
from care_eval.report.curve_figures import draw_curve, scale_cost
from care_eval.report.pages import ROW_INCHES, new_page, write_pdf
from care_eval.report.style import GREY, add_legend, add_title
from care_eval.study.declarations.axis import in_words, optional_levels
from care_eval.study.exhibits import PAGE_INCHES
from care_eval.study.strategies import STRATEGIES


def pages(cells: pd.DataFrame) -> Iterator[Figure]:
    return _pages(list(speed_quality_curves(cells)))


def save(path: Path, curves: Sequence[tuple[dict[str, Any], pd.DataFrame]], caption: str) -> None:
    write_pdf(path, _pages(curves), caption)


def _pages(curves: Sequence[tuple[dict[str, Any], pd.DataFrame]]) -> Iterator[Figure]:
    """A page per model and variant."""
    if not curves:
        page = Figure(figsize=(PAGE_INCHES, 1))
        page.text(0.5, 0.5, "No cell has both a score and one of ParallelBench's methods.", ha="center", color=GREY)
        yield page
    for about, points in curves:
        page = new_page(ROW_INCHES + 0.4)
        axes = page.subplots()
        for level in LEVELS:
            axes.axhline(level, color=GREY, linewidth=0.4, linestyle=":")
            axes.annotate(f"PB{level}", (1, level), xycoords=("axes fraction", "data"), va="center", color=GREY, size=6)
        names = [f"pb_{method}" if f"pb_{method}" in STRATEGIES else method for method in points["method"]]
        lines = points.assign(strategy=names).groupby("strategy", sort=False)
        add_legend(page, [draw_curve(axes, own, "speed", "score") for _, own in lines])
        scale_cost(axes, "speed", points["speed"], "Tokens per step")
        axes.set(ylabel="Score, mean over tasks (%)", ylim=(-3, 103))
        levels = {name: about[name] for name in UNSWEPT if about.get(name)} | optional_levels(about)
        variant = "".join(f", {words}" for words in in_words(levels))
        tasks = " to ".join(map(str, dict.fromkeys([points["tasks"].min(), points["tasks"].max()])))
        editions = " and ".join(map(corpus_label, about["editions"]))
        add_title(page, str(about["model"]), f"{editions}; {tasks} tasks{variant}")
        yield page
