"""Several answers to a question, against what they cost."""

from itertools import cycle
from typing import cast

import pandas as pd
from matplotlib.figure import SubFigure

from care_eval.analysis.curves import fair_cost
from care_eval.analysis.groups import join_notes
from care_eval.analysis.views import SettingView
from care_eval.report.curve_figures import draw_curve, scale_cost
from care_eval.report.look import look
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import add_legend, add_note, key, strategy_keys, temperature_label

_LABELS = {"pass_at_k": "pass@k", "vote": "Accuracy of a vote of k"}
_COST_LABELS = {"nfe": "Passes for k answers", "flops": "FLOPs for k answers"}


def _draw(panels: SubFigure, view: SettingView) -> None:
    table = cast(pd.DataFrame, view.table)
    cost, metrics = fair_cost(table), [name for name in _LABELS if table[name].notna().any()]
    shown = table[(table["k"] == table["seeds"]) | table["k"].map(lambda k: k.bit_count() == 1)]
    temperatures = [] if look().tuned else sorted(table["unmask_temp"].unique())
    dashes = dict(zip(temperatures, cycle(("-", "--", ":", "-.")), strict=False))
    grid = panels.subplots(1, len(metrics), sharey=True, squeeze=False)
    for axes, metric in zip(grid.flat, metrics, strict=True):
        for (_, _, temperature), line in shown.groupby(["strategy", "level", "unmask_temp"], sort=False):
            draw_curve(axes, line, cost, metric, linestyle=dashes.get(temperature, "-"))
        axes.set_ylabel(_LABELS[metric])
        scale_cost(axes, cost, shown[cost], _COST_LABELS[cost])
    keys = [key(temperature_label(each), linestyle=dash) for each, dash in dashes.items() if len(dashes) > 1]
    add_legend(panels, [*strategy_keys(table), *keys])
    if notes := join_notes(*table["notes"]):
        add_note(panels, f"For some or all lines, {notes}")


pass_at_k = RowPerSetting(_draw, applies=lambda view: view.table is not None and view.table["seeds"].max() > 1)
