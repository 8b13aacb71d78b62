"""What each strategy achieves for its FLOPs."""

from matplotlib.figure import SubFigure
from matplotlib.ticker import LogLocator, NullFormatter

from care_eval.analysis.groups import judged_metrics
from care_eval.analysis.views import SettingView
from care_eval.report.look import look
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import (
    add_legend,
    draw_by_cost,
)
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import flops_text

_MARGIN, _WIDE = 1.3, 50


def draw(panels: SubFigure, view: SettingView) -> None:
    metrics = look().metrics or (["mauve", "ppl"] if view.is_text else judged_metrics(view.means)[:1])
    limits, keys = (view.means["flops"].min() / _MARGIN, view.means["flops"].max() * _MARGIN), []
    for axes, metric in zip(panels.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        axes.set(xlabel=metric_named("flops").label, xlim=limits, xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if limits[1] > _WIDE * limits[0] else (1, 2, 5)))
        axes.xaxis.set(major_formatter=lambda flops, _: flops_text(flops), minor_formatter=NullFormatter())
        keys.append(draw_by_cost(axes, view, "flops", metric))
    add_legend(panels, max(keys, key=len))


pages = RowPerSetting(draw, applies=lambda view: "flops" in view.means and bool(view.means["flops"].notna().any()))
