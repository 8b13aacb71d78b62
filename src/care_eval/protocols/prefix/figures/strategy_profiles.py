"""Five measures per strategy, without noise on the order and with it."""

import numpy as np
from matplotlib.figure import SubFigure

from care_eval.analysis.budgets import busiest
from care_eval.analysis.cells import profiles
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import GREY, add_legend, strategy_keys, strategy_style, temperature_label

_PAPER_STEPS, _PAPER_TEMPERATURE = 128, 0.25


def draw(panels: SubFigure, view: SettingView) -> None:
    level = busiest(view.levels, "level", _PAPER_STEPS)
    coldest = level["unmask_temp"] == level["unmask_temp"].min()
    warm = level[:0] if coldest.all() else busiest(level[~coldest], "unmask_temp", _PAPER_TEMPERATURE)
    means = level[coldest | level.index.isin(warm.index)]
    scaled, groups = profiles(means), list(means.groupby("unmask_temp"))
    angles = np.linspace(0, 2 * np.pi, len(scaled.columns) + 1)
    polar = {"projection": "polar", "theta_offset": np.pi / 2, "theta_direction": -1}
    row = panels.subplots(1, len(groups), subplot_kw=polar, squeeze=False)[0]
    for axes, (unmask_temp, rows) in zip(row, groups, strict=True):
        for index, strategy in rows["strategy"].items():
            values, style = [*scaled.loc[index], scaled.loc[index].iloc[0]], strategy_style(strategy)
            axes.plot(angles, values, markersize=3, linewidth=0.8, **style)
            axes.fill(angles, values, color=style["color"], alpha=0.06, linewidth=0)
        axes.set_xticks(angles[:-1], scaled.columns)
        axes.set_yticks([0, 0.5, 1], ["0", "", "1"], color=GREY, fontsize=6)
        axes.set(ylim=(-0.12, 1.05), title=temperature_label(unmask_temp), rlabel_position=36)
        axes.grid(linewidth=0.4)
        axes.spines["polar"].set_visible(False)
    add_legend(panels, strategy_keys(means), means["level"].iloc[0])


pages = RowPerSetting(draw)
