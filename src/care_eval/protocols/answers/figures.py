"""Accuracy, and the metrics of plug-ins, against the passes that they cost."""

from itertools import cycle

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.look import look
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import (
    add_legend,
    draw_human,
    draw_series,
    key,
    scale_metric,
    strategy_keys,
    temperature_label,
)
from care_eval.study.declarations.metric import own_metrics

_LINES = ("-", "--", ":", "-.")


def _metrics(view: SettingView) -> list[str]:
    return [*look().metrics] or [*["score"] * bool(view.means["score"].notna().any()), *own_metrics(view.means)]


def draw(panels: SubFigure, view: SettingView) -> None:
    means, metrics, human = view.means, _metrics(view), list[Artist]()
    lines = dict(zip(sorted(means["unmask_temp"].unique()), cycle(_LINES), strict=False))
    for axes, metric in zip(panels.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for _, rows in means.groupby(["strategy", "unmask_temp"], sort=False):
            draw_series(axes, rows, "nfe", metric, linestyle=lines[rows["unmask_temp"].iloc[0]])
        scale_metric(axes, view, metric)
        axes.set(xlabel="Passes per sample (NFE)", xmargin=0.1)
        if metric == "score":
            axes.set_ylim(bottom=-0.01, top=max(0.1, axes.get_ylim()[1]))
        human = draw_human(axes, view, metric) if pd.notna(view.human.get(metric)) else human
    temperatures = [key(temperature_label(each), linestyle=line) for each, line in lines.items() if len(lines) > 1]
    add_legend(panels, [*strategy_keys(means), *temperatures, *human])


pages = RowPerSetting(draw, applies=lambda view: bool(_metrics(view)))
