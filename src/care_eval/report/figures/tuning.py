"""The metric that was tuned, against each setting that was tried."""

import json
from collections.abc import Iterator
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from care_eval.analysis.groups import by_setting, higher_is_better
from care_eval.report.names import column_name
from care_eval.report.pages import new_page
from care_eval.report.style import GREY, add_title, key, strategy_label, strategy_style
from care_eval.report.wording import details, heading
from care_eval.study.declarations.metric import metric_named

_COLUMNS, _ROWS, _ROW_INCHES = 4, 5, 1.6
_STAR: dict[str, Any] = {
    "marker": "*",
    "markersize": 10,
    "color": "black",
    "markerfacecolor": "none",
    "linestyle": "none",
}


def pages(trials: pd.DataFrame) -> Iterator[Figure]:
    """A page for each model, task and level."""
    for setting, group in by_setting(trials):
        for level, rows in group.groupby("level", sort=False):
            panels = [panel for _, own in rows.groupby("method", sort=False) for panel in _varied(own)]
            for start in range(0, len(panels), _COLUMNS * _ROWS):
                page = _page(panels[start : start + _COLUMNS * _ROWS])
                add_title(page, f"{heading(setting)}: tuning at {level}", fill(details(setting), 140))
                yield page


def _varied(trials: pd.DataFrame) -> list[tuple[pd.DataFrame, pd.Series]]:
    """One method's trials, beside each setting that they differ in. One that had no choice is shown all the same."""
    settings = pd.DataFrame(list(map(json.loads, trials["settings"])), trials.index).assign(
        unmask_temp=trials["unmask_temp"]
    )
    names = [name for name in settings if settings[name].nunique(dropna=False) > 1] or ["unmask_temp"]
    return [(trials, settings[name]) for name in names]


def _page(panels: list[tuple[pd.DataFrame, pd.Series]]) -> Figure:
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    page = new_page(0.4 + _ROW_INCHES * rows)
    body = page.subfigures(squeeze=False)[0, 0]
    grid = body.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, panel in zip(grid.flat, panels, strict=False):
        _panel(axes, *panel)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(metric_named(panels[0][0]["metric"].iloc[0]).label)
    keys = [key("a trial", marker="o"), key("the best at that value", linestyle="-"), key("chosen", **_STAR)]
    body.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return page


def _panel(axes: Axes, trials: pd.DataFrame, setting: pd.Series) -> None:
    """Values stand at equal distances, since sweeps double as often as they add."""
    method, values = trials["method"].iloc[0], trials["value"].astype(float)
    places, levels = pd.factorize(setting, sort=True, use_na_sentinel=False)
    best = values.groupby(places).agg("max" if higher_is_better(trials["metric"].iloc[0]) else "min")
    axes.plot(best.index, best, color=GREY)
    axes.plot(places, values, linestyle="none", markersize=3.5, **strategy_style(method))
    axes.plot(places[trials["chosen"]], values[trials["chosen"]], **_STAR)
    axes.set_xticks(range(len(levels)), ["off" if pd.isna(each) else str(each).removesuffix(".0") for each in levels])
    axes.set(title=strategy_label(method, 18), xlabel=column_name(str(setting.name)), xlim=(-0.5, len(levels) - 0.5))
