"""What each strategy achieves for its FLOPs."""

from itertools import cycle

from matplotlib.artist import Artist
from matplotlib.figure import SubFigure
from matplotlib.ticker import LogLocator, NullFormatter

from care_eval.analysis.groups import judged_metrics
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
from care_eval.study.budgets import flops_text
from care_eval.study.declarations.metric import metric_named

_LINES = ("-", "--", ":", "-.")
_MARGIN, _WIDE = 1.3, 50


def draw(panels: SubFigure, view: SettingView) -> None:
    means, human = view.means.dropna(subset="flops"), list[Artist]()
    metrics = look().metrics or (["mauve", "ppl"] if view.is_text else judged_metrics(view.means)[:1])
    lines = dict(zip(sorted(means["unmask_temp"].unique()), cycle(_LINES), strict=False))
    for axes, metric in zip(panels.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        limits = means["flops"].min() / _MARGIN, means["flops"].max() * _MARGIN
        axes.set(xlabel=metric_named("flops").label, xlim=limits, xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if limits[1] > _WIDE * limits[0] else (1, 2, 5)))
        axes.xaxis.set(major_formatter=lambda flops, _: flops_text(flops), minor_formatter=NullFormatter())
        for (_, unmask_temp), rows in means.groupby(["strategy", "unmask_temp"], sort=False):
            draw_series(axes, rows, "flops", metric, linestyle=lines[unmask_temp])
        scale_metric(axes, view, metric)
        human = draw_human(axes, view, metric) or human if view.is_text else human
    temperatures = [key(temperature_label(each), linestyle=line) for each, line in lines.items() if len(lines) > 1]
    add_legend(panels, [*strategy_keys(means), *temperatures, *human])


pages = RowPerSetting(draw, applies=lambda view: "flops" in view.means and bool(view.means["flops"].notna().any()))
