"""At one step count: perplexity against MAUVE, beside MAUVE by strategy and unmask_temp."""

import numpy as np
from matplotlib.figure import SubFigure

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import (
    add_legend,
    draw_human,
    draw_human_point,
    key,
    scale_metric,
    strategy_keys,
    strategy_style,
    temperature_label,
)

_GROUP_WIDTH = 0.84


def draw(panels: SubFigure, view: SettingView) -> None:
    means = view.at_one_level().sort_values("unmask_temp")
    strategies, temperatures = ordered_strategies(means), list(means["unmask_temp"].unique())
    scatter, by_temperature = panels.subplots(1, 2)
    width = _GROUP_WIDTH / len(strategies)
    for number, strategy in enumerate(strategies):
        rows, style = means[means["strategy"] == strategy], strategy_style(strategy)
        errors = rows["ppl_se"].fillna(0), rows["mauve_se"].fillna(0)
        scatter.errorbar(rows["mauve"], rows["ppl"], *errors, elinewidth=0.5, linewidth=0.6, mfc="white", **style)
        coldest = rows[rows["unmask_temp"] == temperatures[0]]
        scatter.plot(coldest["mauve"], coldest["ppl"], linestyle="none", zorder=3, **style)
        places = np.searchsorted(temperatures, rows["unmask_temp"]) + (number - (len(strategies) - 1) / 2) * width
        by_temperature.errorbar(
            places, rows["mauve"], errors[1], linestyle="none", elinewidth=0.6, markersize=3.5, **style
        )
    level = means["level"].iloc[0]
    keys = [
        *strategy_keys(means),
        key(temperature_label(temperatures[0]), marker="o"),
        *([key("Higher unmask temp.", marker="o", mfc="white")] if len(temperatures) > 1 else []),
        *draw_human_point(scatter, view),
        *draw_human(by_temperature, view, "mauve"),
    ]
    scale_metric(scatter, view, "ppl")
    scale_metric(by_temperature, view, "mauve")
    scatter.set(xlabel="MAUVE")
    by_temperature.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    by_temperature.set(xlabel="Unmask temp.")
    add_legend(panels, keys, f"{level}; lines follow unmask_temp")


pages = RowPerSetting(draw)
