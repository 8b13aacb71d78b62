"""The figures that all protocols share."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from pandas.api.types import is_list_like

from care_eval.analysis.budgets import by_steps
from care_eval.analysis.cells import nfe_audit_table
from care_eval.analysis.groups import by_setting, higher_is_better, temperatures_in
from care_eval.analysis.views import SettingView
from care_eval.planning.tuning import SHORTFALL
from care_eval.report.look import look
from care_eval.report.names import column_title, heading_of, setting_name
from care_eval.report.pages import fit
from care_eval.report.panels import PANEL_INCHES, SHARING_INCHES, Group, GroupPerSetting, one_page
from care_eval.report.style import GREY, key, strategy_keys, strategy_label, strategy_style
from care_eval.report.wording import LEAST_SHORTFALL, cell_text
from care_eval.study.strategies import strategy_rank

# A bar is as wide as its upright label.
_BAR_INCHES, _GAP_IN_BARS = 0.115, 0.8


def _nfe_audit(view: SettingView) -> Group:
    # Steps that were found for one strategy's budget say nothing of equal steps, nor do those that a dial leaves idle.
    cells = view.cells
    dials = cells.reindex(columns=["budget_dials"])["budget_dials"].map(lambda own: is_list_like(own) and any(own))
    kept = cells[~dials | cells.index.isin(by_steps(cells).index)]
    passes = nfe_audit_table(kept if len(kept) else cells)
    shared = passes.groupby("steps")["strategy"].transform("size") > 1
    passes = passes[shared] if shared.any() and not look().tuned else passes
    notes = ["Runs whose budget set a method's own parameter are left out"] if 0 < len(kept) < len(cells) else []
    width = _BAR_INCHES * (len(passes) + _GAP_IN_BARS * passes["steps"].nunique())
    panel = partial(_draw_passes, passes=passes)
    return Group(view.setting, [[panel]], notes, least_width=max(PANEL_INCHES, width), least_height=1.1)


def _draw_passes(axes: Axes, passes: pd.DataFrame) -> list[Artist]:
    """Counted passes at equal nominal steps."""
    ticks, start = {}, 0.0
    for steps, group in passes.groupby("steps"):
        places = start + np.arange(len(group))
        colours = [strategy_style(strategy)["color"] for strategy in group["strategy"]]
        bars = axes.bar(places, group["nfe"], 0.86, color=colours)
        for bar, strategy in zip(places, group["strategy"], strict=True):
            # With a marker at their foot, bars do not depend on colour either.
            style = strategy_style(strategy, linestyle="none", markersize=3.5, clip_on=False)
            axes.plot(bar, -0.025, transform=axes.get_xaxis_transform(), **style)
        labels = [cell_text("nfe", nfe if nfe < 100 else round(nfe)) for nfe in group["nfe"]]
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.2}
        axes.bar_label(bars, labels, fontsize=6, padding=2.5, rotation=90, bbox=backing)
        axes.hlines(steps, places[0] - 0.6, places[-1] + 0.6, colors="black", linestyles="--", lw=0.8)
        ticks[places.mean()], start = cell_text("steps", steps), places[-1] + 1 + _GAP_IN_BARS
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.tick_params("x", length=0, pad=9)
    axes.set(xlabel="Nominal steps", ylabel="Counted passes", xmargin=0.01, ymargin=0.3)
    return [*strategy_keys(passes), key("Nominal count", color="black", linestyle="--")]


nfe_audit = GroupPerSetting(_nfe_audit, applies=lambda view: True)


_STAR: dict[str, Any] = {"marker": "*", "markersize": 9, "color": "black", "markerfacecolor": "none", "linestyle": ""}
_LEVEL_MARKERS, _LEVELS_WIDTH = "os^Dv", 0.5


def tuning(trials: pd.DataFrame) -> Iterator[Figure]:
    """The aim against each setting that was tried, with a panel for each method and setting, and a line per level."""
    levels, groups = list(trials.sort_values(["budgeted", "amount"])["level"].unique()), []
    for setting, rows in by_setting(trials):
        methods = sorted(rows["method"].unique(), key=strategy_rank)
        panels = [
            partial(_draw_trials, trials=own, setting=values, levels=levels)
            for own in (rows[rows["method"] == method] for method in methods)
            for values in _varied_settings(own)
        ]
        notes = [f"The aim is {LEAST_SHORTFALL}"] if rows["metric"].iloc[0] == SHORTFALL else []
        groups.append(Group(setting, [panels], notes, SHARING_INCHES))
    return one_page(groups)


def _varied_settings(trials: pd.DataFrame) -> list[pd.Series]:
    """Each setting that one method's trials differ in. One that had no choice is shown all the same."""
    settings = pd.DataFrame(list(map(json.loads, trials["settings"])), trials.index)
    settings[temperatures_in(trials)] = trials[temperatures_in(trials)]
    names = [name for name in settings if settings[name].nunique(dropna=False) > 1] or ["unmask_temp"]
    return [settings[name] for name in names]


def _draw_trials(axes: Axes, trials: pd.DataFrame, setting: pd.Series, levels: list[str]) -> list[Artist]:
    """Values stand at equal distances, since sweeps double as often as they add."""
    aim, (codes, tried) = trials["metric"].iloc[0], pd.factorize(setting, sort=True, use_na_sentinel=False)
    keys: list[Artist] = []
    for number, level in enumerate(levels):
        is_own = trials["level"] == level
        values, chosen = trials.loc[is_own, "value"].astype(float), trials.loc[is_own, "chosen"]
        places = codes[is_own] + _LEVELS_WIDTH * ((number + 0.5) / len(levels) - 0.5)
        colour = colormaps["viridis"](0.8 * number / max(1, len(levels) - 1))
        style: dict[str, Any] = {"color": colour, "marker": _LEVEL_MARKERS[number % len(_LEVEL_MARKERS)]}
        axes.plot(values.groupby(places).agg("max" if higher_is_better(aim) else "min"), color=colour, linewidth=0.7)
        axes.plot(places, values, linestyle="none", markersize=3, **style)
        axes.plot(places[chosen], values[chosen], markeredgewidth=0.6, zorder=3, **_STAR)
        keys.append(key(level, linestyle="-", **style))
    axes.set_xticks(range(len(tried)), ["off" if pd.isna(each) else str(each).removesuffix(".0") for each in tried])
    name = str(setting.name)
    axes.set(xlabel=column_title(name) if name in temperatures_in(trials) else setting_name(name))
    axes.set(title=strategy_label(trials["method"].iloc[0]), xlim=(-0.5, len(tried) - 0.5))
    axes.set_ylabel(heading_of(aim, look().names))
    return [*keys, key("Chosen", **_STAR)]


_LAYER_INCHES, _BOX_INCHES = 0.52, 0.16
_PLACES_ACROSS = (0, 1, -1, 2, -2, 3, -3)
_ON_A_NODE = ("generate_shard", "time_cells", "score_shard")


def workflow(graph: Mapping[str, Any]) -> Iterator[Figure]:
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

    across = [x for x, _ in places.values()]
    page = Figure(figsize=(look().inches, _LAYER_INCHES * len(layers)), layout="constrained")
    axes = page.subplots()
    for rule, (x, y) in places.items():
        colour = "#FBE3CF" if rule in _ON_A_NODE else "#E3EEF7"
        box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY, "linewidth": 0.6}
        label = axes.text(x, y, f"{rule.replace('_', ' ')} ×{jobs[rule]}", ha="center", va="center", bbox=box)
        fit(label, look().inches / (max(across) - min(across) + 1) - _BOX_INCHES)
    for source, rule in ((parent, child) for child in parents for parent in parents[child]):
        (x0, y0), (x1, y1) = places[source], places[rule]
        arrow: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 7, "linewidth": 0.6, "color": GREY, "zorder": 4}
        axes.add_patch(FancyArrowPatch((x0, y0 + 0.2), (x1, y1 - 0.2), shrinkA=0, shrinkB=0, **arrow))
    axes.set(xlim=(min(across) - 0.5, max(across) + 0.5), ylim=(len(layers) - 0.6, -0.4))
    axes.axis("off")
    page.set_label("Those in orange run on a cluster's nodes.")
    yield page
