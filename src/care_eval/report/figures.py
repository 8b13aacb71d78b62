"""The figures that all protocols share."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import FancyArrowPatch

from care_eval.analysis.groups import by_setting, higher_is_better, temperatures_in
from care_eval.analysis.views import SettingView
from care_eval.planning.record import StudyRecord
from care_eval.report.look import column_title, heading_of
from care_eval.report.pages import RowPerSetting, new_page
from care_eval.report.style import (
    GREY,
    add_legend,
    add_title,
    key,
    mark_bars,
    strategy_keys,
    strategy_label,
    strategy_style,
)
from care_eval.report.wording import cell_text, details, heading
from care_eval.study.exhibits import PAGE_INCHES

_GROUP_WIDTH, _LEVEL_LABELS_UP_TO = 0.84, 16


def _draw_nfe_audit(panels: SubFigure, view: SettingView) -> None:
    """Counted passes at equal nominal steps."""
    axes = panels.subplots()
    shared = view.passes.groupby("steps")["strategy"].transform("size") > 1
    # Steps that were found for one strategy's budget say nothing of equal steps.
    passes = view.passes[shared] if shared.any() else view.passes
    groups = list(passes.groupby("steps"))
    width = _GROUP_WIDTH / max(len(group) for _, group in groups)
    rotation = 0 if len(passes) <= _LEVEL_LABELS_UP_TO else 90
    for place, (steps, group) in enumerate(groups):
        places = [place + (number - (len(group) - 1) / 2) * width for number in range(len(group))]
        colours = [strategy_style(strategy)["color"] for strategy in group["strategy"]]
        bars = axes.bar(places, group["nfe"], width * 0.9, color=colours)
        for bar, strategy in zip(places, group["strategy"], strict=True):
            mark_bars(axes, [bar], strategy)
        labels = [cell_text("nfe", nfe) for nfe in group["nfe"]]
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
        axes.bar_label(bars, labels, fontsize=7, padding=2.5, rotation=rotation, bbox=backing)
        axes.hlines(steps, places[0] - width * 0.6, places[-1] + width * 0.6, colors="black", linestyles="--", lw=0.8)
    axes.set_xticks(range(len(groups)), [str(steps) for steps, _ in groups])
    axes.set(xlabel="Nominal steps", ylabel="Counted passes (NFE)", ymargin=0.12)
    add_legend(panels, [*strategy_keys(passes), key("Nominal count", color="black", linestyle="--")])


nfe_audit = RowPerSetting(_draw_nfe_audit, applies=lambda view: True)


_COLUMNS, _ROWS, _ROW_INCHES = 4, 5, 1.6
_STAR: dict[str, Any] = {"marker": "*", "markersize": 10, "color": "black", "markerfacecolor": "none", "linestyle": ""}


def tuning(trials: pd.DataFrame) -> Iterator[Figure]:
    """The aim against each setting that was tried, with a page for each model, task and level."""
    for setting, group in by_setting(trials):
        for level, rows in group.groupby("level", sort=False):
            panels = [panel for _, own in rows.groupby("method", sort=False) for panel in _varied_settings(own)]
            for start in range(0, len(panels), _COLUMNS * _ROWS):
                page = _tuning_page(panels[start : start + _COLUMNS * _ROWS])
                add_title(page, f"{heading(setting)}: tuning at {level}", fill(details(setting), 140))
                yield page


def _varied_settings(trials: pd.DataFrame) -> list[tuple[pd.DataFrame, pd.Series]]:
    """One method's trials, beside each setting that they differ in. One that had no choice is shown all the same."""
    settings = pd.DataFrame(list(map(json.loads, trials["settings"])), trials.index)
    settings[temperatures_in(trials)] = trials[temperatures_in(trials)]
    names = [name for name in settings if settings[name].nunique(dropna=False) > 1] or ["unmask_temp"]
    return [(trials, settings[name]) for name in names]


def _tuning_page(panels: list[tuple[pd.DataFrame, pd.Series]]) -> Figure:
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    page = new_page(0.4 + _ROW_INCHES * rows)
    body = page.subfigures(squeeze=False)[0, 0]
    grid = body.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, panel in zip(grid.flat, panels, strict=False):
        _tuning_panel(axes, *panel)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(heading_of(panels[0][0]["metric"].iloc[0]))
    keys = [key("a trial", marker="o"), key("the best at that value", linestyle="-"), key("chosen", **_STAR)]
    body.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return page


def _tuning_panel(axes: Axes, trials: pd.DataFrame, setting: pd.Series) -> None:
    """Values stand at equal distances, since sweeps double as often as they add."""
    method, values = trials["method"].iloc[0], trials["value"].astype(float)
    places, levels = pd.factorize(setting, sort=True, use_na_sentinel=False)
    best = values.groupby(places).agg("max" if higher_is_better(trials["metric"].iloc[0]) else "min")
    axes.plot(best.index, best, color=GREY)
    axes.plot(places, values, linestyle="none", markersize=3.5, **strategy_style(method))
    axes.plot(places[trials["chosen"]], values[trials["chosen"]], **_STAR)
    axes.set_xticks(range(len(levels)), ["off" if pd.isna(each) else str(each).removesuffix(".0") for each in levels])
    axes.set(title=strategy_label(method, 18), xlabel=column_title(str(setting.name)), xlim=(-0.5, len(levels) - 0.5))


_LAYER_INCHES = 0.52
_PLACES_ACROSS = (0, 1, -1, 2, -2, 3, -3)
_ON_A_NODE = ("generate_shard", "time_cells", "score_shard")


def workflow(study: StudyRecord, graph: Mapping[str, Any]) -> Iterator[Figure]:
    """The rule graph, top to bottom. An edge that a longer path implies is left out."""
    jobs, edges = graph["jobs"], graph["edges"]
    parents = {rule: sorted({source for source, target in edges if target == rule}) for rule in sorted(jobs)}
    ancestors: dict[str, set[str]] = {}
    depth: dict[str, int] = {}
    for rule in TopologicalSorter(parents).static_order():
        indirect = {ancestor for parent in parents[rule] for ancestor in ancestors[parent]}
        ancestors[rule], parents[rule] = indirect | {*parents[rule]}, [p for p in parents[rule] if p not in indirect]
        depth[rule] = 1 + max((depth[parent] for parent in parents[rule]), default=-1)
    # Each rule stands just above its first use. Those that could have run earlier keep clear of the main line.
    layer_of: dict[str, int] = {}
    for rule in sorted(parents, key=lambda rule: -depth[rule]):
        layer_of[rule] = min((layer_of[child] - 1 for child in parents if rule in parents[child]), default=depth[rule])
    layers = defaultdict(list)
    for rule in sorted(parents, key=lambda rule: layer_of[rule] - depth[rule]):
        layers[layer_of[rule]].append(rule)
    places = {rule: (x, y) for y, same in layers.items() for x, rule in zip(_PLACES_ACROSS, same, strict=False)}

    page = Figure(figsize=(PAGE_INCHES, _LAYER_INCHES * len(layers) + 0.6), layout="constrained")
    axes = page.subplots()
    for rule, (x, y) in places.items():
        colour = "#FBE3CF" if rule in _ON_A_NODE else "#E3EEF7"
        box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY, "linewidth": 0.6}
        axes.text(x, y, f"{rule} × {jobs[rule]}", ha="center", va="center", bbox=box)
    for source, rule in ((parent, child) for child in parents for parent in parents[child]):
        (x0, y0), (x1, y1) = places[source], places[rule]
        arrow: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 7, "linewidth": 0.6, "color": GREY}
        axes.add_patch(FancyArrowPatch((x0, y0 + 0.2), (x1, y1 - 0.2), shrinkA=0, shrinkB=0, **arrow))
    across = [x for x, _ in places.values()]
    axes.set(xlim=(min(across) - 0.6, max(across) + 0.6), ylim=(len(layers) - 0.6, -0.4))
    axes.axis("off")
    add_title(page, f"In the study {study.name}", "those in orange run on a cluster's nodes")
    yield page
