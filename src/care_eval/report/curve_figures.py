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
from care_eval.report.pages import ROW_INCHES, add_heading, new_page
from care_eval.report.style import (
    add_legend,
    add_note,
    draw_human,
    key,
    scale_metric,
    strategy_label,
    strategy_style,
    temperature_label,
)
from care_eval.study.declarations.metric import metric_named, own_metrics
from care_eval.study.exhibits import Cost
from care_eval.study.limit import flops_text
from care_eval.study.strategies import parse_strategy, strategy_rank

_COST_LABELS = {"nfe": "Passes per sample", "flops": "FLOPs per sample", "seconds": "Seconds per sample"}
_LEAST_PANEL_INCHES, _STACKED_ROW_INCHES, _CHARACTER_INCHES = 1.6, 1.5, 0.058
_WITHIN_A_DECADE = ([1], [1, 2, 5], [1, 1.5, 2, 3, 4, 6, 8], np.arange(1, 10, 0.5))
_MARGIN = 1.15


def draw_curve(axes: Axes, points: pd.DataFrame, cost: str, metric: str, label: str = "", **style: Any) -> Artist:
    """Draws one line and gives its legend key. `points` has the `strategy`, the cost, the metric and its `_se`.

    Call `scale_cost` after the last line.
    """
    strategy, known = points["strategy"].iloc[0], points.dropna(subset=[cost, metric]).sort_values(cost)
    style = strategy_style(strategy) | {"linestyle": "-"} | style
    axes.errorbar(known[cost], known[metric], known[f"{metric}_se"].fillna(0), elinewidth=0.7, **style)
    return key(label or strategy_label(strategy), **style)


def scale_cost(axes: Axes, cost: str, costs: pd.Series, label: str = "") -> None:
    """A logarithmic axis that holds these costs. Curves are straight on it, as they are in a comparison."""
    low, high = costs.min() / _MARGIN, costs.max() * _MARGIN
    axes.set(xscale="log", xlim=(low, high), xlabel=label or _COST_LABELS[cost])
    ticks = _round_numbers(low, high, in_powers_of_two=cost not in ("flops", "seconds"))
    labels = [flops_text(tick) if cost == "flops" else f"{tick:g}" for tick in ticks]
    room = axes.get_window_extent().width / axes.figure.dpi / _CHARACTER_INCHES
    every = math.ceil(len(ticks) * (max(map(len, labels)) + 1) / room)
    axes.set_xticks(ticks[::every], labels[::every])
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
    """A page for each setting. An author's cost and metrics come before those that are given here."""
    for view, (_, own) in zip(setting_views(cells, BY_SEED), by_setting(cells), strict=True):
        unit, valued = look().cost or cost or fair_cost(own), own.dropna(axis="columns", how="all")
        # A metric of texts keeps its panel without values, which then says why it is empty.
        usual = of_texts(own) if view.is_text else [name for name in judged_metrics(own) if name in valued]
        shown = [name for name in look().metrics if name in valued] if look().metrics else usual
        if shown and has_cost(own, unit):
            page = _page(curves_of(by_level(own)), replace(view, means=own), unit, shown, errors)
            add_heading(page, view)
            if unit == "seconds":
                device, batch_size = own[["device", "batch_size"]].dropna().iloc[0]
                add_note(page, f"Timed on {device}, in batches of {batch_size:g}")
            yield page


mauve_vs_nfe = partial(curves, cost="nfe", of_texts=lambda cells: ["mauve"])
metrics_vs_nfe = partial(curves, cost="nfe", of_texts=own_metrics)
quality_vs_flops = partial(curves, cost="flops", of_texts=lambda cells: ["mauve", "ppl"])


def _page(
    lines: list[Curve], view: SettingView, cost: Cost, metrics: Sequence[str], errors: ErrorsByDocument
) -> Figure:
    """Several contests get a column each, and the metrics a row each."""
    contests = _contests(lines)
    columns = len(contests)
    if columns == 1:
        rows = math.ceil(len(metrics) / max(1, look().inches // _LEAST_PANEL_INCHES))
        columns = math.ceil(len(metrics) / rows)
    rows = math.ceil(len(metrics) * len(contests) / columns)
    page = new_page(max(ROW_INCHES, _STACKED_ROW_INCHES * rows))
    grid = page.subplots(rows, columns, sharey="row" if len(contests) > 1 else False, squeeze=False)
    panels, keys, human = iter(grid.flat), dict[tuple[Any, ...], Artist](), list[Artist]()
    costs = pd.Series([point[cost].mean() for line in lines for point in line.points])
    for metric in metrics:
        for title, axes in zip(contests, panels, strict=False):
            for line in contests[title]:
                label = f"{strategy_label(line.strategy)} {line.restriction}".strip()
                points, dashes = curve_means(line, cost, metric, errors), "--" if line.restriction else "-"
                keys[strategy_rank(line.strategy), line.restriction] = draw_curve(
                    axes, points, cost, metric, label, linestyle=dashes
                )
            human = (draw_human(axes, view, metric) if metric in view.human else []) or human
            _scale_quality(axes, view, metric)
            scale_cost(axes, cost, costs)
            if len(contests) > 1:
                axes.set_title(title if metric == metrics[0] else "")
                axes.label_outer()
    for axes in panels:
        axes.remove()
    shared = next(iter(contests)) if len(contests) == 1 else ""
    add_legend(page, [*(keys[each] for each in sorted(keys)), *human], shared or None)
    return page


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


def _scale_quality(axes: Axes, view: SettingView, metric: str) -> None:
    scale_metric(axes, view, metric)
    if metric not in look().names and (short := metric_named(metric).short_label):
        axes.set_ylabel(short)
    if metric == "score" and view.means[metric].between(0, 0.05).all():
        # The axis would stretch a model that gets next to nothing right.
        axes.set_ylim(-0.01, 0.1)
