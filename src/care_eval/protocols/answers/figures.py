"""Several answers to a question, against what they cost."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import cast

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from care_eval.analysis.curves import fair_cost
from care_eval.analysis.groups import join_notes
from care_eval.analysis.views import SettingView
from care_eval.report.curve_figures import draw_curve, scale_cost
from care_eval.report.look import look
from care_eval.report.panels import Group, one_page, shortfalls, with_their_rows
from care_eval.report.style import key, printed, strategy_keys, temperature_label

_LABELS = {"pass_at_k": "pass@k", "vote": "Vote of k"}
_COST_LABELS = {"nfe": "Passes for k answers", "flops": "FLOPs for k answers"}


def pass_at_k(views: Sequence[SettingView], table: pd.DataFrame) -> Iterator[Figure]:
    temperatures = [] if look().tuned else sorted(table["unmask_temp"].unique())
    dashes = dict(zip(temperatures, cycle(("-", "--", ":", "-.")), strict=False))
    groups = []
    for view in with_their_rows(views, table):
        rows = cast(pd.DataFrame, view.table)
        if rows["seeds"].max() > 1:
            metrics, notes = [name for name in _LABELS if rows[name].notna().any()], join_notes(*rows["notes"])
            panels = [partial(_draw, rows=rows, metric=metric, dashes=dashes) for metric in metrics]
            caveat = notes and f"For some or all lines, {printed(notes)}"
            groups.append(Group(view.setting, [panels], [*shortfalls(view), caveat]))
    return one_page(groups)


def _draw(axes: Axes, rows: pd.DataFrame, metric: str, dashes: dict[float, str]) -> list[Artist]:
    cost = fair_cost(rows)
    shown = rows[(rows["k"] == rows["seeds"]) | rows["k"].map(lambda k: k.bit_count() == 1)]
    for (_, _, temperature), line in shown.groupby(["strategy", "level", "unmask_temp"], sort=False):
        draw_curve(axes, line, cost, metric, linestyle=dashes.get(temperature, "-"))
    axes.set(title=_LABELS[metric], ylabel="Accuracy")
    scale_cost(axes, cost, shown[cost], _COST_LABELS[cost])
    keys = [key(temperature_label(each), linestyle=dash) for each, dash in dashes.items() if len(dashes) > 1]
    return [*strategy_keys(rows), *keys]
