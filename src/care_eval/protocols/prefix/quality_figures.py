"""Figures that set strategies side by side in MAUVE, perplexity and the other measures of their texts."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from care_eval.analysis.budgets import busiest
from care_eval.analysis.cells import profiles
from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.panels import SHARING_INCHES, Group, GroupPerSetting, one_page, shortfalls
from care_eval.report.style import (
    draw_by_temperature,
    draw_human,
    draw_human_point,
    key,
    scale_metric,
    strategy_keys,
    strategy_style,
    temperature_label,
)
from care_eval.report.wording import cell_text

_SMALLEST_MARKER, _LARGEST_MARKER = 2.5, 7
_GROUP_WIDTH = 0.84
_PAPER_STEPS, _PAPER_TEMPERATURE = 128, 0.25
_LINEAR_BELOW = 0.01
_POLAR_INCHES = 2.2


def pareto(views: Sequence[SettingView]) -> Iterator[Figure]:
    """A marker's size means the same in every panel, since they have one legend."""
    views = [view for view in views if view.is_text]
    passes = [nfe for view in views for nfe in view.means["nfe"]]
    draw = partial(_draw_pareto, passes=passes)
    return one_page([Group(view.setting, [[partial(draw, view=view)]], shortfalls(view)) for view in views])


def _draw_pareto(axes: Axes, view: SettingView, passes: Sequence[float]) -> list[Artist]:
    """Perplexity against MAUVE, with the front of the cells that no other beats in both."""
    means = view.means

    def size(nfe: float) -> float:
        return max(_SMALLEST_MARKER, _LARGEST_MARKER * (nfe / max(passes)) ** 0.5)

    for row in means.dropna(subset=["mauve", "ppl"]).sort_values("nfe", ascending=False).itertuples():
        style = strategy_style(row.strategy, markersize=size(row.nfe), markeredgewidth=0.7)
        style["markerfacecolor"] = style["color"] if row.unmask_temp == 0 else "none"
        axes.errorbar(row.mauve, row.ppl, row.ppl_se, row.mauve_se, elinewidth=0.5, capsize=0, **style)
    front = means[means["on_front"]].sort_values("mauve")
    axes.plot(front["mauve"], front["ppl"], color="black", linestyle="--", linewidth=0.7, zorder=1)
    scale_metric(axes, view, "mauve" if means["mauve"].isna().all() else "ppl")
    axes.set(xlabel="MAUVE", ylabel="Perplexity")
    ends = sorted({min(passes), max(passes)})
    return [
        *strategy_keys(means),
        *(key(f"NFE {cell_text('nfe', nfe)}", marker="o", markersize=size(nfe)) for nfe in ends),
        key("Pareto front", color="black", linestyle="--", linewidth=0.7),
        *draw_human_point(axes, view),
        *_noise_keys(means),
    ]


def _noise_keys(means: pd.DataFrame) -> list[Artist]:
    keys = {False: key("Unmask temp. 0", marker="o"), True: key("Unmask temp. above 0", marker="o", mfc="white")}
    return [keys[is_noisy] for is_noisy in sorted({*(means["unmask_temp"] > 0)})]


def _frontier_overlay(view: SettingView) -> Group:
    """At one step count: perplexity against MAUVE, beside MAUVE by strategy and unmask_temp."""
    means = view.at_one_level().sort_values("unmask_temp")
    panels = [partial(draw, view=view, means=means) for draw in (_draw_paths, _draw_side_by_side)]
    return Group(view.setting, [panels], [f"At {means['level'].iloc[0]}", *shortfalls(view)])


def _draw_paths(axes: Axes, view: SettingView, means: pd.DataFrame) -> list[Artist]:
    for strategy in ordered_strategies(means):
        rows, style = means[means["strategy"] == strategy], strategy_style(strategy)
        errors = rows["ppl_se"].fillna(0), rows["mauve_se"].fillna(0)
        axes.errorbar(rows["mauve"], rows["ppl"], *errors, elinewidth=0.5, linewidth=0.6, mfc="white", **style)
        cold = rows[rows["unmask_temp"] == 0]
        axes.plot(cold["mauve"], cold["ppl"], linestyle="none", zorder=3, **style)
    scale_metric(axes, view, "ppl")
    axes.set_xlabel("MAUVE")
    return [*strategy_keys(means), *_noise_keys(means), *draw_human_point(axes, view)]


def _draw_side_by_side(axes: Axes, view: SettingView, means: pd.DataFrame) -> list[Artist]:
    strategies, temperatures = ordered_strategies(means), list(means["unmask_temp"].unique())
    for number, strategy in enumerate(strategies):
        rows, style = means[means["strategy"] == strategy], strategy_style(strategy, markersize=3.5)
        offset = _GROUP_WIDTH * ((number + 0.5) / len(strategies) - 0.5)
        places = np.searchsorted(temperatures, rows["unmask_temp"]) + offset
        axes.errorbar(places, rows["mauve"], rows["mauve_se"].fillna(0), linestyle="none", elinewidth=0.6, **style)
    scale_metric(axes, view, "mauve")
    axes.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    axes.set(xlabel="Unmask temp.", xlim=(-0.6, len(temperatures) - 0.4))
    return draw_human(axes, view, "mauve")


frontier_overlay = GroupPerSetting(_frontier_overlay)


def _strategy_profiles(view: SettingView) -> Group:
    """Five measures per strategy, without noise on the order and with it."""
    level = busiest(view.levels, "level", _PAPER_STEPS)
    coldest = level["unmask_temp"] == level["unmask_temp"].min()
    warm = level[:0] if coldest.all() else busiest(level[~coldest], "unmask_temp", _PAPER_TEMPERATURE)
    means = level[coldest | level.index.isin(warm.index)]
    panels = [partial(_draw_profiles, rows=rows, scaled=profiles(means)) for _, rows in means.groupby("unmask_temp")]
    notes = [f"At {means['level'].iloc[0]}", *shortfalls(view)]
    return Group(view.setting, [panels], notes, _POLAR_INCHES, _POLAR_INCHES / 2, "polar")


def _draw_profiles(axes: Axes, rows: pd.DataFrame, scaled: pd.DataFrame) -> list[Artist]:
    angles = np.linspace(0, 2 * np.pi, len(scaled.columns) + 1)
    axes.set(theta_offset=np.pi / 2, theta_direction=-1, ylim=(-0.12, 1.08))
    for index, strategy in rows["strategy"].items():
        values, style = [*scaled.loc[index], scaled.loc[index].iloc[0]], strategy_style(strategy)
        axes.plot(angles, values, markersize=3, linewidth=0.8, **style)
        axes.fill(angles, values, color=style["color"], alpha=0.06, linewidth=0)
    axes.set_xticks(angles[:-1], scaled.columns)
    axes.tick_params("x", pad=-3)
    for label, side in zip(axes.get_xticklabels(), ("center", "left", "left", "right", "right"), strict=True):
        label.set(horizontalalignment=side)
    axes.set_yticks([0, 0.5, 1], [])
    axes.set_title(temperature_label(rows["unmask_temp"].iloc[0]))
    axes.grid(linewidth=0.4)
    axes.spines["polar"].set_visible(False)
    return strategy_keys(rows)


strategy_profiles = GroupPerSetting(_strategy_profiles)


def _truth_distance(view: SettingView) -> Group:
    """How far each sampler's texts lie from the chain that the model knows perfectly."""
    panels = [partial(_draw_distance, view=view, rows=rows) for _, rows in view.levels.groupby("level", sort=False)]
    return Group(view.setting, [panels], shortfalls(view), SHARING_INCHES, least_height=1.5)


def _draw_distance(axes: Axes, view: SettingView, rows: pd.DataFrame) -> list[Artist]:
    distance = view.distance or "bigram_tv"
    keys = draw_by_temperature(axes, view, rows, distance, rows["level"].iloc[0])
    if distance == "bigram_tv":
        axes.update_datalim([(0, 0)], updatex=False)
    else:
        # It spans several powers of ten, and true samples lie on both sides of zero.
        axes.set_yscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.5)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.autoscale(axis="y")
    return keys


truth_distance = GroupPerSetting(_truth_distance, lambda view: bool(view.means["ppl_true"].notna().any()))
