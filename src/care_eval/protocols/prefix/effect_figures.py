"""Figures of what unmask_temp, steps and the strategy each do to the texts."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import SubFigure
from matplotlib.patches import Patch

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import (
    GREY,
    add_legend,
    at_several_temperatures,
    draw_by_temperature,
    strategy_keys,
    strategy_label,
)
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named

_MOST_PANELS, _ROOMY_COLUMNS = 3, 8
# The colours span at least this much, so that gaps within the noise of MAUVE stay pale.
_SMALLEST_RANGE = 0.1
_SIZES = {"partial_eta2": ("partial η²", "#BBBBBB"), "eta2": ("η², share of\nall variance", "#222255")}


def _has_two_temperatures(view: SettingView) -> bool:
    return view.is_text and view.means["unmask_temp"].nunique() > 1


def _draw_interaction(panels: SubFigure, view: SettingView) -> None:
    """MAUVE and perplexity against unmask_temp: lines that are not parallel show an interaction."""
    means = at_several_temperatures(view.levels)
    levels = list(means.groupby("level", sort=False))
    grid = panels.subplots(2, len(levels), sharex=True, sharey="row", squeeze=False)
    for column, (level, rows) in zip(grid.T, levels, strict=True):
        for axes, metric in zip(column, ("mauve", "ppl"), strict=True):
            human_key = draw_by_temperature(axes, view, rows, metric)
            axes.label_outer()
        column[0].set_title(level)
    add_legend(panels, strategy_keys(means) + human_key)


interaction = RowPerSetting(_draw_interaction, _has_two_temperatures, row_inches=3.4)


def _draw_diversity(panels: SubFigure, view: SettingView) -> None:
    """Self-BLEU and Distinct-3 against unmask_temp."""
    rows = at_several_temperatures(view.at_one_level())
    directions = {"self_bleu": "lower", "distinct_3": "higher"}
    for axes, (metric, direction) in zip(panels.subplots(1, 2), directions.items(), strict=True):
        human_key = draw_by_temperature(axes, view, rows, metric)
        axes.set_title(f"{direction.capitalize()} is more diverse")
    add_legend(panels, strategy_keys(rows) + human_key, rows["level"].iloc[0])


diversity = RowPerSetting(_draw_diversity, _has_two_temperatures)


def _has_table(view: SettingView) -> bool:
    return view.is_text and view.table is not None and len(view.table) > 0


def _draw_gap_heatmap(panels: SubFigure, view: SettingView) -> None:
    """The baseline's lead in MAUVE over steps and unmask_temp, with a panel per strategy."""
    assert view.table is not None
    gaps = view.table[view.table["metric"] == "mauve"]
    sizes = gaps["strategy"].value_counts()
    widest = sorted(ordered_strategies(gaps), key=lambda name: -sizes[name])[:_MOST_PANELS]
    gaps = gaps[gaps["strategy"].isin(widest)]
    reach = np.nanmax([_SMALLEST_RANGE, *gaps["gap"].abs()])
    colours = ScalarMappable(Normalize(-reach, reach), "PuOr_r")
    row = panels.subplots(1, len(widest), sharey=True, squeeze=False)[0]
    for axes, strategy in zip(row, ordered_strategies(gaps), strict=True):
        _gap_panel(axes, gaps, strategy, colours)
    bar = panels.colorbar(colours, ax=row, label="Baseline's lead in MAUVE", fraction=0.04)
    if bar.solids is not None:
        bar.solids.set_rasterized(False)
        bar.solids.set_edgecolor("face")


def _gap_panel(axes: Axes, gaps: pd.DataFrame, strategy: str, colours: ScalarMappable) -> None:
    temperatures, steps = sorted(gaps["unmask_temp"].unique()), sorted(gaps["steps"].unique())
    places = 3 if len(temperatures) * gaps["strategy"].nunique() <= _ROOMY_COLUMNS else 2
    for row in gaps[gaps["strategy"] == strategy].itertuples():
        x, y = temperatures.index(row.unmask_temp), steps.index(row.steps)
        text, colour = "no\nMAUVE", "black"
        if pd.notna(row.gap):
            axes.bar(x, 0.96, 0.96, y - 0.48, color=colours.to_rgba(row.gap))
            star = "" if row.verdict == "inconclusive" else "*"
            text = f"{row.gap:.{places}f}{star}"
            if pd.notna(row.se):
                text += f"\n±{row.se:.{places}f}"
            colour = "white" if abs(row.gap) > 0.5 * colours.get_clim()[1] else "black"
        axes.text(x, y, text, ha="center", va="center", fontsize=6, color=colour)
    axes.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    axes.set_yticks(range(len(steps)), [str(count) for count in steps])
    axes.set(xlim=(-0.5, len(temperatures) - 0.5), ylim=(-0.5, len(steps) - 0.5))
    axes.set(title=strategy_label(strategy, 22), xlabel="Unmask temp.", ylabel="Steps")
    axes.label_outer()


gap_heatmap = RowPerSetting(_draw_gap_heatmap, _has_table)


def _draw_effect_sizes(panels: SubFigure, view: SettingView) -> None:
    """Each effect's partial and total eta squared."""
    assert view.table is not None
    grid = view.table.fillna({"df_residual": 0}).groupby("grid", sort=False)["df_residual"].max().idxmax()
    metrics = list(view.table[view.table["grid"] == grid].groupby("metric", sort=False))
    # A row of panels has room for the seven effects of three factors.
    page = panels.get_figure(root=True)
    assert page is not None
    page.set_figheight(page.get_figheight() * max(1, len(metrics[0][1]) / 7))
    row = panels.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for axes, (metric, effects) in zip(row, metrics, strict=True):
        places = np.arange(len(effects))
        for offset, (column, (_, colour)) in zip((-0.2, 0.2), _SIZES.items(), strict=True):
            stars = ["*" if column == "eta2" and p <= ALPHA else "" for p in effects["p_repeated"]]
            sizes = zip(effects[column], stars, strict=True)
            labels = ["" if np.isnan(size) else f"{size:.2f}{star}" for size, star in sizes]
            bars = axes.barh(places + offset, effects[column].fillna(0), 0.38, color=colour)
            axes.bar_label(bars, labels, fontsize=6, padding=1.5)
        if effects["eta2"].isna().all():
            reason = fill(effects["notes"].iloc[0], 22)
            axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=axes.transAxes)
        axes.set_yticks(places, effects["effect"].str.replace("unmask_temp", "temp.").str.replace("nfe", "NFE"))
        title = fill(metric_named(metric).label, 16)
        axes.set(title=title, xlim=(0, 1.35), xticks=[0, 0.5, 1], ylim=(len(places) - 0.5, -0.5))
    add_legend(panels, [Patch(color=colour, label=label) for label, colour in _SIZES.values()], f"Grid {grid}")


effect_sizes = RowPerSetting(_draw_effect_sizes, _has_table)
