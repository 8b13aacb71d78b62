"""Quality against cost, with a line for each method."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from care_eval.analysis.budgets import by_level
from care_eval.analysis.curves import Curve, curve_means, curves_of, fair_cost, has_cost
from care_eval.analysis.groups import by_setting, judged_metrics
from care_eval.analysis.paired import BY_SEED, ErrorsByDocument
from care_eval.analysis.views import SettingView, setting_views
from care_eval.report.look import look
from care_eval.report.pages import RC
from care_eval.report.panels import Group, one_page, shortfalls
from care_eval.report.style import draw_human, key, scale_metric, strategy_label, strategy_style, temperature_label
from care_eval.study.declarations.metric import own_metrics
from care_eval.study.exhibits import Cost
from care_eval.study.limit import flops_text
from care_eval.study.strategies import parse_strategy

_COST_LABELS = {"nfe": "Passes (NFE)", "flops": "FLOPs", "seconds": "Seconds"}
_WITHIN_A_DECADE = ([1], [1, 2, 5], [1, 1.5, 2, 3, 4, 6, 8], np.arange(1, 10, 0.5))
_MARGIN = 1.15


def draw_curve(axes: Axes, points: pd.DataFrame, cost: str, metric: str, label: str = "", **style: Any) -> Artist:
    """Draws one line and gives its legend key. `points` has the `strategy`, the cost, the metric and its `_se`.

    Call `scale_cost` after the last line.
    """
    strategy, known = points["strategy"].iloc[0], points.dropna(subset=[cost, metric]).sort_values(cost)
    style = strategy_style(strategy) | {"linestyle": "-"} | style
    axes.errorbar(known[cost], known[metric], known[f"{metric}_se"].fillna(0), elinewidth=0.7, **style)
    return key(label or strategy_label(strategy), gid=strategy, **style)


def scale_cost(axes: Axes, cost: str, costs: pd.Series, label: str = "") -> None:
    """A logarithmic axis that holds these costs. Curves are straight on it, as they are in a comparison."""
    margin = max(_MARGIN, (costs.max() / costs.min()) ** RC["axes.xmargin"])
    low, high = costs.min() / margin, costs.max() * margin
    axes.set(xscale="log", xlim=(low, high), xlabel=label or _COST_LABELS[cost])
    ticks = _round_numbers(low, high, in_powers_of_two=cost not in ("flops", "seconds"))
    labels = [flops_text(tick) if cost == "flops" else f"{tick:g}" for tick in ticks]
    axes.set_xticks(ticks, labels)
    axes.xaxis.set_minor_locator(NullLocator())


def _round_numbers(low: float, high: float, in_powers_of_two: bool) -> list[float]:
    """The roundest of which the range holds three."""
    tens = 10.0 ** np.arange(math.floor(math.log10(low)), math.log10(high))
    choices = [np.outer(tens, steps).ravel() for steps in _WITHIN_A_DECADE]
    if in_powers_of_two:
        twos = 2.0 ** np.arange(math.floor(math.log2(low)), math.log2(high))
        choices[:2] = [twos, np.outer(twos, [1, 1.5]).ravel()]
    within = [[float(tick) for tick in ticks if low <= tick <= high] for ticks in choices]
    return next((ticks for ticks in within if len(ticks) >= 3), max(within, key=len))


def curves(
    cells: pd.DataFrame,
    errors: ErrorsByDocument,
    cost: Cost | None = None,
    of_texts: Callable[[pd.DataFrame], Sequence[str]] = judged_metrics,
) -> Iterator[Figure]:
    """An author's cost and metrics come before those that are given here."""
    groups = []
    for view, (_, own) in zip(setting_views(cells, BY_SEED), by_setting(cells), strict=True):
        unit, valued = look().cost or cost or fair_cost(own), own.dropna(axis="columns", how="all")
        # A metric of texts keeps its panel without values, which then says why it is empty.
        usual = of_texts(own) if view.is_text else [name for name in judged_metrics(own) if name in valued]
        shown = [name for name in look().metrics if name in valued] if look().metrics else usual
        if shown and has_cost(own, unit):
            groups.append(_group(replace(view, means=own), unit, shown, errors))
    return one_page(groups)


mauve_vs_nfe = partial(curves, cost="nfe", of_texts=lambda cells: ["mauve"])
metrics_vs_nfe = partial(curves, cost="nfe", of_texts=own_metrics)
quality_vs_flops = partial(curves, cost="flops", of_texts=lambda cells: ["mauve", "ppl"])


def _group(view: SettingView, cost: Cost, metrics: Sequence[str], errors: ErrorsByDocument) -> Group:
    """Several contests get a column each, and the metrics a row each."""
    lines, notes = curves_of(by_level(view.means)), shortfalls(view)
    contests, costs = _contests(lines), pd.Series([point[cost].mean() for line in lines for point in line.points])

    def draw(axes: Axes, metric: str, title: str) -> list[Artist]:
        keys = []
        for line in contests[title]:
            label = f"{strategy_label(line.strategy)} {line.restriction}".strip()
            points, dashes = curve_means(line, cost, metric, errors), "--" if line.restriction else "-"
            keys.append(draw_curve(axes, points, cost, metric, label, linestyle=dashes))
        scale_metric(axes, view, metric)
        if metric == "score" and view.means[metric].between(0, 0.05).all():
            # The axis would stretch a model that gets next to nothing right.
            axes.set_ylim(-0.01, 0.1)
        scale_cost(axes, cost, costs)
        axes.set_title(title if len(contests) > 1 else "")
        return keys + (draw_human(axes, view, metric) if metric in view.human else [])

    rows = [[partial(draw, metric=metric, title=title) for title in contests] for metric in metrics]
    if len(contests) == 1:
        rows, notes = [[row[0] for row in rows]], [*(f"At {title.lower()}" for title in contests if title), *notes]
    if cost == "seconds":
        device, batch_size = view.means[["device", "batch_size"]].dropna().iloc[0]
        notes.append(f"Timed on {device}, in batches of {batch_size:g}")
    return Group(view.setting, rows, notes)


def _contests(lines: Sequence[Curve]) -> dict[str, list[Curve]]:
    """The lines by the title of their panel: their temperature, and their blocks if each size has several lines."""
    blocks = [parse_strategy(line.strategy).common.get("block") for line in lines]
    by_blocks = len(set(blocks)) > 1 and all(blocks) and min(map(blocks.count, blocks)) > 1
    contests = defaultdict(list)
    for line, block in zip(lines, blocks, strict=True):
        titles = [temperature_label(line.levels["unmask_temp"])] if "unmask_temp" in line.levels else []
        if by_blocks:
            titles.append(f"blocks of {block}")
        contests[", ".join(titles)].append(line)
    return contests
