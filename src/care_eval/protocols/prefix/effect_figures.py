"""Figures of what unmask_temp, steps and the strategy each do to the texts."""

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

from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.look import look
from care_eval.report.names import column_title
from care_eval.report.panels import SHARING_INCHES, Group, GroupPerSetting, one_page, shortfalls, with_their_rows
from care_eval.report.style import GREY, at_several_temperatures, draw_by_temperature, printed, strategy_label
from care_eval.report.wording import cell_text
from care_eval.study.bounds import ALPHA

_MOST_PANELS = 3
# The colours span at least this much, so that gaps within the noise of MAUVE stay pale.
_SMALLEST_RANGE = 0.1
# The room for a gap with its error, and for an effect's two bars.
_CELL_WIDTH, _CELL_HEIGHT, _EFFECT_INCHES = 0.36, 0.28, 0.22
_SIZES = {"partial_eta2": ("Partial η²", "#BBBBBB"), "eta2": ("η², share of all variance", "#222255")}


def _has_two_temperatures(view: SettingView) -> bool:
    return view.is_text and view.means["unmask_temp"].nunique() > 1


def _interaction(view: SettingView) -> Group:
    """MAUVE and perplexity against unmask_temp: lines that are not parallel show an interaction."""
    levels = list(at_several_temperatures(view.levels).groupby("level", sort=False))
    rows = [
        [partial(draw_by_temperature, view=view, rows=own, metric=metric, title=level) for level, own in levels]
        for metric in ("mauve", "ppl")
    ]
    return Group(view.setting, rows, shortfalls(view), SHARING_INCHES)


interaction = GroupPerSetting(_interaction, _has_two_temperatures)


def _diversity(view: SettingView) -> Group:
    """Self-BLEU and Distinct-3 against unmask_temp."""
    rows = at_several_temperatures(view.at_one_level())
    panels = [partial(draw_by_temperature, view=view, rows=rows, metric=name) for name in ("self_bleu", "distinct_3")]
    return Group(view.setting, [panels], [f"At {rows['level'].iloc[0]}", *shortfalls(view)])


diversity = GroupPerSetting(_diversity, _has_two_temperatures)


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


def _effect_sizes(view: SettingView) -> Group:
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


effect_sizes = GroupPerSetting(_effect_sizes)
