"""How far each sampler's texts lie from the chain that the model knows perfectly."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, draw_by_temperature, strategy_keys

ROW_INCHES = 2.5
_LINEAR_BELOW = 0.01


def applies(view: SettingView) -> bool:
    return bool(view.means["ppl_true"].notna().any())


def draw(panels: SubFigure, view: SettingView) -> None:
    distance = view.distance or "bigram_tv"
    levels = list(view.levels.groupby("level", sort=False))
    row = panels.subplots(1, len(levels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (level, rows) in zip(row, levels, strict=True):
        floor_key = draw_by_temperature(axes, view, rows, distance)
        axes.set_title(level)
        axes.label_outer()
    if distance == "bigram_sq":
        # It spans several powers of ten, and true samples lie on both sides of zero.
        row[0].set_yscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.5)
        row[0].yaxis.set_major_formatter("{x:g}")
        row[0].autoscale(axis="y")
    else:
        row[0].set_ylim(bottom=0)
    add_legend(panels, strategy_keys(view.levels) + floor_key)


pages = RowPerSetting(draw, applies, ROW_INCHES)
