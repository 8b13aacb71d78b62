"""ParallelBench's mean score against tokens per step, with a line per method."""

from collections.abc import Iterator
from functools import partial
from itertools import starmap
from pathlib import Path

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from care_eval.analysis.groups import item_means
from care_eval.protocols.parallelbench.names import corpus_label
from care_eval.protocols.parallelbench.pbx import LEVELS, curve, usable
from care_eval.protocols.parallelbench.tables import UNSWEPT, editions_in, parallelbench_table, strategy_of
from care_eval.report.curve_figures import draw_curve, scale_cost
from care_eval.report.names import setting_text
from care_eval.report.pages import captioned, house_style, write_pdf
from care_eval.report.panels import Group, one_page
from care_eval.report.style import GREY
from care_eval.study.declarations.axis import optional_in, optional_levels
from care_eval.study.exhibits import PAGE_INCHES

_PANEL_INCHES = 1.6


def page(cells: pd.DataFrame) -> Iterator[Figure]:
    return _page(parallelbench_table(cells), ["model", "edition", *UNSWEPT, *optional_in(cells)])


def save(path: Path, results: pd.DataFrame, caption: str) -> None:
    """Draws the rows of result files, whose variants upstream merges."""
    with house_style():
        (drawn,) = _page(results, ["model"])
        write_pdf(path, captioned(drawn, caption))


def _page(rows: pd.DataFrame, keys: list[str]) -> Iterator[Figure]:
    """A panel for each value of the keys."""
    groups = []
    for key, same in usable(rows).groupby(keys, sort=False, dropna=False):
        about, methods = dict(zip(keys, key, strict=True)), same.groupby("method", sort=False)
        points = pd.concat(_points(own).assign(strategy=strategy_of(method)) for method, own in methods)
        levels = {name: about[name] for name in UNSWEPT if about.get(name)} | optional_levels(about)
        variant = [" and ".join(map(corpus_label, sorted(editions_in(same)))), *starmap(setting_text, levels.items())]
        tasks = " to ".join(map(str, dict.fromkeys([points["tasks"].min(), points["tasks"].max()])))
        setting, panel = {"model": str(about["model"]), "variant": ", ".join(variant)}, partial(_draw, points=points)
        groups.append(Group(setting, [[panel]], [f"Tasks in each mean: {tasks}"], _PANEL_INCHES, _PANEL_INCHES))
    if not groups:
        empty = Figure(figsize=(PAGE_INCHES, 1))
        empty.text(0.5, 0.5, "No cell has both a score and one of ParallelBench's methods.", ha="center", color=GREY)
        yield empty
    yield from one_page(groups)


def _points(rows: pd.DataFrame) -> pd.DataFrame:
    """One method's curve, with the standard error over items of each mean over tasks."""
    variances = rows.groupby(["setting", "task"]).apply(_variance).groupby("setting")
    return curve(rows).join((variances.sum() ** 0.5 / variances.size()).rename("score_se"), on="setting")


def _variance(repeats: pd.DataFrame) -> float:
    items, score = repeats.get("item_scores", pd.Series([None])), repeats["score"].mean()
    if items.notna().all() and items.map(len).nunique() == 1:
        return float(100 * pd.Series(item_means(items)).sem()) ** 2
    return float(score * (100 - score) / repeats["n_samples"].max())


def _draw(axes: Axes, points: pd.DataFrame) -> list[Artist]:
    for level in LEVELS:
        axes.axhline(level, color=GREY, linewidth=0.4, linestyle=":")
        axes.annotate(f"PB{level}", (1, level), xycoords=("axes fraction", "data"), va="center", color=GREY, size=6)
    keys = [draw_curve(axes, own, "speed", "score") for _, own in points.groupby("strategy", sort=False)]
    scale_cost(axes, "speed", points["speed"], "Tokens per step")
    axes.set(ylabel="Mean score (%)", ylim=(-4, 104))
    return keys
