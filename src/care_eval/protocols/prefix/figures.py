"""Figures of what the strategy, unmask_temp and steps do to MAUVE, perplexity and the other measures of texts."""

from collections.abc import Iterator, Sequence
from functools import partial
from textwrap import fill
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from care_eval.analysis.budgets import busiest
from care_eval.analysis.cells import profiles
from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.look import look
from care_eval.report.names import column_title
from care_eval.report.panels import SHARING_INCHES, Group, GroupPerSetting, one_page, shortfalls, with_their_rows
from care_eval.report.style import (
    GREY,
    at_several_temperatures,
    draw_by_temperature,
    draw_human,
    draw_human_point,
    key,
    printed,
    scale_metric,
    strategy_keys,
    strategy_label,
    strategy_style,
    temperature_label,
)
from care_eval.report.wording import cell_text
from care_eval.study.bounds import ALPHA

_SMALLEST_MARKER, _LARGEST_MARKER = 2.5, 7
_GROUP_WIDTH = 0.84
_PAPER_STEPS, _PAPER_TEMPERATURE = 128, 0.25
_LINEAR_BELOW = 0.01
_POLAR_INCHES = 2.2
_MOST_PANELS = 3
# The colours span at least this much, so that gaps within the noise of MAUVE stay pale.
_SMALLEST_RANGE = 0.1
# The room for a gap with its error, and for an effect's two bars.
_CELL_WIDTH, _CELL_HEIGHT, _EFFECT_INCHES = 0.36, 0.28, 0.22
_SIZES = {"partial_eta2": ("Partial η²", "#BBBBBB"), "eta2": ("η², share of all variance", "#222255")}

_where_swept = partial(GroupPerSetting, applies=lambda view: view.is_text and view.means["unmask_temp"].nunique() > 1)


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


@GroupPerSetting
def frontier_overlay(view: SettingView) -> Group:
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


@GroupPerSetting
def strategy_profiles(view: SettingView) -> Group:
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


@partial(GroupPerSetting, applies=lambda view: bool(view.means["ppl_true"].notna().any()))
def truth_distance(view: SettingView) -> Group:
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


@_where_swept
def interaction(view: SettingView) -> Group:
    """MAUVE and perplexity against unmask_temp: lines that are not parallel show an interaction."""
    levels = list(at_several_temperatures(view.levels).groupby("level", sort=False))
    rows = [
        [partial(draw_by_temperature, view=view, rows=own, metric=metric, title=level) for level, own in levels]
        for metric in ("mauve", "ppl")
    ]
    return Group(view.setting, rows, shortfalls(view), SHARING_INCHES)


@_where_swept
def diversity(view: SettingView) -> Group:
    """Self-BLEU and Distinct-3 against unmask_temp."""
    rows = at_several_temperatures(view.at_one_level())
    panels = [partial(draw_by_temperature, view=view, rows=rows, metric=name) for name in ("self_bleu", "distinct_3")]
    return Group(view.setting, [panels], [f"At {rows['level'].iloc[0]}", *shortfalls(view)])


def gap_heatmap(views: Sequence[SettingView], contrasts: pd.DataFrame) -> Iterator[Figure]:
    """The baseline's lead in MAUVE over steps and unmask_temp, with a panel per strategy."""
    contrasts, groups = contrasts[contrasts["metric"] == "mauve"], []
    reach = np.nanmax([_SMALLEST_RANGE, *contrasts["gap"].abs()])
    colours = ScalarMappable(Normalize(-reach, reach), "PuOr_r")
    for view in with_their_rows(views, contrasts):
        gaps = cast(pd.DataFrame, view.table)
        sizes, notes = gaps["strategy"].value_counts(), shortfalls(view)
        widest = sorted(ordered_strategies(gaps), key=lambda name: -sizes[name])
        if widest[_MOST_PANELS:]:
            notes.insert(0, f"Left out, for want of room: {in_a_list(map(strategy_label, widest[_MOST_PANELS:]))}")
        gaps = gaps[gaps["strategy"].isin(widest[:_MOST_PANELS])]
        panels = [partial(_draw_gaps, gaps=gaps, strategy=name, colours=colours) for name in ordered_strategies(gaps)]
        width = max(SHARING_INCHES, _CELL_WIDTH * gaps["unmask_temp"].nunique())
        groups.append(Group(view.setting, [panels], notes, width, _CELL_HEIGHT * gaps["steps"].nunique()))
    return one_page(groups)


def _draw_gaps(axes: Axes, gaps: pd.DataFrame, strategy: str, colours: ScalarMappable) -> list[Artist]:
    temperatures, steps, reach = sorted({*gaps["unmask_temp"]}), sorted({*gaps["steps"]}), colours.get_clim()[1]
    for row in gaps[gaps["strategy"] == strategy].itertuples():
        x, y = temperatures.index(row.unmask_temp), steps.index(row.steps)
        text, colour = "no\nMAUVE", "black"
        if pd.notna(row.gap):
            axes.bar(x, 0.96, 0.96, y - 0.48, color=colours.to_rgba(row.gap))
            star = "" if row.verdict == "inconclusive" else "*"
            text = f"{row.gap:z.2f}{star}".replace("-", "−")
            if pd.notna(row.se):
                text += f"\n±{row.se:.2f}"
            colour = "white" if abs(row.gap) > 0.5 * reach else "black"
        axes.text(x, y, text, ha="center", va="center", fontsize=6, color=colour)
    axes.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    axes.set_yticks(range(len(steps)), [cell_text("steps", count) for count in steps])
    axes.set(xlim=(-0.5, len(temperatures) - 0.5), ylim=(-0.5, len(steps) - 0.5))
    axes.set(title=strategy_label(strategy), xlabel="Unmask temp.", ylabel="Steps")
    leaders = {"Baseline ahead": 0.8, "Strategy ahead": 0.2}
    return [Patch(color=colours.cmap(place), label=label) for label, place in leaders.items()]


@GroupPerSetting
def effect_sizes(view: SettingView) -> Group:
    """Each effect's partial and total eta squared."""
    table = cast(pd.DataFrame, view.table)
    grid = table.fillna({"df_residual": 0}).groupby("grid", sort=False)["df_residual"].max().idxmax()
    metrics = [effects for _, effects in table[table["grid"] == grid].groupby("metric", sort=False)]
    panels = [partial(_draw_effects, effects=effects) for effects in metrics]
    notes = [f"The grid is “{grid}”", *shortfalls(view)]
    # The effects' names take the room of a panel, so no other group stands beside this one.
    width = max(1.5, (look().inches - 0.5) / len(panels))
    return Group(view.setting, [panels], notes, width, _EFFECT_INCHES * len(metrics[0]))


def _draw_effects(axes: Axes, effects: pd.DataFrame) -> list[Artist]:
    places = np.arange(len(effects))
    for offset, (column, (_, colour)) in zip((-0.22, 0.22), _SIZES.items(), strict=True):
        stars = ["*" if column == "eta2" and p <= ALPHA else "" for p in effects["p_repeated"]]
        sizes = zip(effects[column], stars, strict=True)
        labels = ["" if np.isnan(size) else f"{size:.2f}{star}" for size, star in sizes]
        bars = axes.barh(places + offset, effects[column].fillna(0), 0.4, color=colour)
        axes.bar_label(bars, labels, fontsize=6, padding=1.5)
    if effects["eta2"].isna().all():
        reason = fill(printed(effects["notes"].iloc[0]), 18, break_long_words=False)
        axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, fontsize=7, transform=axes.transAxes)
    axes.set_yticks(places, effects["effect"].str.replace("unmask_temp", "temp.").map(printed))
    axes.set(
        title=column_title(effects["metric"].iloc[0], look().names), xlim=(0, 1.35), ylim=(len(places) - 0.5, -0.5)
    )
    axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    return [Patch(color=colour, label=label) for label, colour in _SIZES.values()]
