"""MAUVE and perplexity against unmask_temp: lines that are not parallel show an interaction."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, draw_by_temperature, strategy_keys, swept

ROW_INCHES = 3.4


def applies(view: SettingView) -> bool:
    return view.is_text and view.means["unmask_temp"].nunique() > 1


def draw(panels: SubFigure, view: SettingView) -> None:
    means = swept(view.levels)
    levels = list(means.groupby("level", sort=False))
    grid = panels.subplots(2, len(levels), sharex=True, sharey="row", squeeze=False)
    for column, (level, rows) in zip(grid.T, levels, strict=True):
        for axes, metric in zip(column, ("mauve", "ppl"), strict=True):
            human_key = draw_by_temperature(axes, view, rows, metric)
            axes.label_outer()
        column[0].set_title(level)
    add_legend(panels, strategy_keys(means) + human_key)


pages = RowPerSetting(draw, applies, ROW_INCHES)
