"""Each effect's partial and total eta squared."""

from textwrap import fill

import numpy as np
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch

from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import GREY, add_legend
from care_eval.study.declarations.metric import metric_named
from care_eval.study.protocol import ALPHA

_SIZES = {"partial_eta2": ("partial η²", "#BBBBBB"), "eta2": ("η², share of\nall variance", "#222255")}


def applies(view: SettingView) -> bool:
    return view.is_text and view.table is not None and len(view.table) > 0


def draw(panels: SubFigure, view: SettingView) -> None:
    assert view.table is not None
    grid = view.table.fillna({"df_residual": 0}).groupby("grid", sort=False)["df_residual"].max().idxmax()
    metrics = list(view.table[view.table["grid"] == grid].groupby("metric", sort=False))
    row = panels.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, (metric, effects) in zip(row, metrics, strict=True):
        places = np.arange(len(effects))
        for offset, (column, (_, colour)) in zip((-0.2, 0.2), _SIZES.items(), strict=True):
            starred = (effects["p_repeated"] <= ALPHA) & (column == "eta2")
            sizes = zip(effects[column], starred, strict=True)
            labels = ["" if np.isnan(size) else f"{size:.2f}{'*' * star}" for size, star in sizes]
            bars = axes.barh(places + offset, effects[column].fillna(0), 0.38, color=colour)
            axes.bar_label(bars, labels, fontsize=6, padding=1.5)
        if effects["eta2"].isna().all():
            reason = fill(effects["notes"].iloc[0], 22)
            axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=axes.transAxes)
        axes.set_yticks(places, effects["effect"].str.replace("unmask_temp", "temp.").str.replace("nfe", "NFE"))
        axes.set(
            title=fill(metric_named(metric).label, 16),
            xlim=(0, 1.35),
            xticks=[0, 0.5, 1],
            ylim=(len(places) - 0.5, -0.5),
        )
    add_legend(panels, [Patch(color=colour, label=label) for label, colour in _SIZES.values()], f"Grid {grid}")


pages = RowPerSetting(draw, applies)
