"""Accuracy, and the metrics of plug-ins, against the passes that they cost."""

from matplotlib.figure import SubFigure

from care_eval.analysis.views import SettingView
from care_eval.report.look import look
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, draw_by_cost
from care_eval.study.declarations.metric import own_metrics


def _metrics(view: SettingView) -> list[str]:
    built_in = ["score"] if view.means["score"].notna().any() else []
    return [*look().metrics] or [*built_in, *own_metrics(view.means)]


def draw(panels: SubFigure, view: SettingView) -> None:
    metrics, keys = _metrics(view), []
    for axes, metric in zip(panels.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        keys.append(draw_by_cost(axes, view, "nfe", metric))
        axes.set(xlabel="Passes per sample (NFE)", xmargin=0.1)
        if metric == "score":
            axes.set_ylim(bottom=-0.01, top=max(0.1, axes.get_ylim()[1]))
    add_legend(panels, max(keys, key=len))


pages = RowPerSetting(draw, applies=lambda view: bool(_metrics(view)))
