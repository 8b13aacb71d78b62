"""MAUVE against counted passes, with a panel per unmask_temp."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, draw_human, draw_series, scale_metric, strategy_keys, temperature_label


def draw(panels: SubFigure, view: SettingView) -> None:
    temperatures = list(view.means.groupby("unmask_temp"))
    row = panels.subplots(1, len(temperatures), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (unmask_temp, means) in zip(row, temperatures, strict=True):
        for _, rows in means.groupby("strategy"):
            draw_series(axes, rows, "nfe", "mauve")
        human_key = draw_human(axes, view, "mauve")
        scale_metric(axes, view, "mauve")
        axes.set(title=temperature_label(unmask_temp), xlabel="NFE", xlim=(0, 1.06 * view.means["nfe"].max()))
        axes.label_outer()
    add_legend(panels, strategy_keys(view.means) + human_key)


pages = RowPerSetting(draw)
