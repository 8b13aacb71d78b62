"""The baseline's lead in MAUVE over steps and unmask_temp, with a panel per strategy."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import SubFigure

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import strategy_label

_MOST_PANELS, _ROOMY_COLUMNS = 3, 8
# So that gaps within the noise of MAUVE stay pale.
_SMALLEST_RANGE = 0.1


def applies(view: SettingView) -> bool:
    return view.is_text and view.table is not None and len(view.table) > 0


def draw(panels: SubFigure, view: SettingView) -> None:
    assert view.table is not None
    gaps = view.table[view.table["metric"] == "mauve"]
    sizes = gaps["strategy"].value_counts()
    widest = sorted(ordered_strategies(gaps), key=lambda name: -sizes[name])[:_MOST_PANELS]
    gaps = gaps[gaps["strategy"].isin(widest)]
    reach = np.nanmax([_SMALLEST_RANGE, *gaps["gap"].abs()])
    colours = ScalarMappable(Normalize(-reach, reach), "PuOr_r")
    row = panels.subplots(1, len(widest), sharey=True, squeeze=False)[0]
    for axes, strategy in zip(row, ordered_strategies(gaps), strict=True):
        _panel(axes, gaps, strategy, colours)
    bar = panels.colorbar(colours, ax=row, label="Baseline's lead in MAUVE", fraction=0.04)
    if bar.solids is not None:
        bar.solids.set_rasterized(False)
        bar.solids.set_edgecolor("face")


def _panel(axes: Axes, gaps: pd.DataFrame, strategy: str, colours: ScalarMappable) -> None:
    temperatures, steps = sorted(gaps["unmask_temp"].unique()), sorted(gaps["steps"].unique())
    places = 3 if len(temperatures) * gaps["strategy"].nunique() <= _ROOMY_COLUMNS else 2
    for row in gaps[gaps["strategy"] == strategy].itertuples():
        x, y = temperatures.index(row.unmask_temp), steps.index(row.steps)
        text, colour = "no\nMAUVE", "black"
        if pd.notna(row.gap):
            axes.bar(x, 0.96, 0.96, y - 0.48, color=colours.to_rgba(row.gap))
            text = f"{row.gap:.{places}f}" + "*" * (row.verdict != "inconclusive")
            text += f"\n±{row.se:.{places}f}" * pd.notna(row.se)
            colour = "white" if abs(row.gap) > 0.5 * colours.get_clim()[1] else "black"
        axes.text(x, y, text, ha="center", va="center", fontsize=6, color=colour)
    axes.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    axes.set_yticks(range(len(steps)), [str(count) for count in steps])
    axes.set(xlim=(-0.5, len(temperatures) - 0.5), ylim=(-0.5, len(steps) - 0.5))
    axes.set(title=strategy_label(strategy, 22), xlabel="Unmask temp.", ylabel="Steps")
    axes.label_outer()


pages = RowPerSetting(draw, applies)
