"""At one step count: perplexity against MAUVE, beside MAUVE by strategy and unmask_temp."""

import numpy as np
from matplotlib.figure import SubFigure

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import (
    GREY,
    add_legend,
    draw_human,
    draw_human_point,
    key,
    mark_bars,
    scale_metric,
    strategy_keys,
    strategy_style,
)

_GROUP_WIDTH = 0.84


def draw(panels: SubFigure, view: SettingView) -> None:
    means = view.at_one_level().sort_values("unmask_temp")
    strategies, temperatures = ordered_strategies(means), list(means["unmask_temp"].unique())
    scatter, bars = panels.subplots(1, 2)
    width = _GROUP_WIDTH / len(strategies)
    for number, strategy in enumerate(strategies):
        rows, style = means[means["strategy"] == strategy], strategy_style(strategy)
        errors = rows["ppl_se"].fillna(0), rows["mauve_se"].fillna(0)
        scatter.errorbar(rows["mauve"], rows["ppl"], *errors, elinewidth=0.5, linewidth=0.6, mfc="white", **style)
        coldest = rows[rows["unmask_temp"] == temperatures[0]]
        scatter.plot(coldest["mauve"], coldest["ppl"], linestyle="none", zorder=3, **style)
        places = np.searchsorted(temperatures, rows["unmask_temp"]) + (number - (len(strategies) - 1) / 2) * width
        bars.bar(
            places,
            rows["mauve"],
            width * 0.9,
            yerr=errors[1],
            color=style["color"],
            error_kw={"lw": 0.6, "ecolor": GREY},
        )
        mark_bars(bars, places.tolist(), strategy)

    level = means["level"].iloc[0]
    keys = [
        *strategy_keys(means),
        key(f"unmask_temp {temperatures[0]:g}", marker="o"),
        *([key("higher unmask_temp", marker="o", mfc="white")] if len(temperatures) > 1 else []),
        *draw_human_point(scatter, view),
        *draw_human(bars, view, "mauve"),
    ]
    scale_metric(scatter, view, "ppl")
    scale_metric(bars, view, "mauve")
    scatter.set(xlabel="MAUVE", xlim=(-0.03, 1.05), title=f"{level}; lines follow unmask_temp")
    bars.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    bars.set(xlabel="unmask_temp", title=level, ylim=(0, 1.05))
    add_legend(panels, keys)


pages = RowPerSetting(draw)
