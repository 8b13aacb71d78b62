"""Figures that set strategies side by side in MAUVE, perplexity and the other measures of their texts."""

import numpy as np
from matplotlib.figure import SubFigure

from care_eval.analysis.budgets import busiest
from care_eval.analysis.cells import profiles
from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.pages import RowPerSetting
from care_eval.report.style import (
    GREY,
    add_legend,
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

_LARGEST_MARKER = 10
_GROUP_WIDTH = 0.84
_PAPER_STEPS, _PAPER_TEMPERATURE = 128, 0.25
_LINEAR_BELOW = 0.01


def _draw_pareto(panels: SubFigure, view: SettingView) -> None:
    """Perplexity against MAUVE, with the front of the cells that no other beats in both."""
    axes = panels.subplots()
    means = view.means

    def size(nfe: float) -> float:
        return max(2.5, _LARGEST_MARKER * (nfe / means["nfe"].max()) ** 0.5)

    for row in means.dropna(subset=["mauve", "ppl"]).sort_values("nfe", ascending=False).itertuples():
        style = strategy_style(row.strategy)
        style["markerfacecolor"] = style["color"] if row.unmask_temp == 0 else "none"
        axes.errorbar(row.mauve, row.ppl, row.ppl_se, row.mauve_se, markersize=size(row.nfe), elinewidth=0.5, **style)
    front = means[means["on_front"]].sort_values("mauve")
    axes.plot(front["mauve"], front["ppl"], color="black", linestyle="--", linewidth=0.7, zorder=1)
    keys = [
        *strategy_keys(means),
        key("Unmask temp. 0", marker="o"),
        key("Unmask temp. above 0", marker="o", markerfacecolor="none"),
        *(
            key(f"NFE {cell_text('nfe', nfe)}", marker="o", markersize=size(nfe))
            for nfe in sorted({means["nfe"].min(), means["nfe"].max()})
        ),
        key("Pareto front", color="black", linestyle="--", linewidth=0.7),
        *draw_human_point(axes, view),
    ]

    scale_metric(axes, view, "mauve" if means["mauve"].isna().all() else "ppl")
    axes.set(xlabel="MAUVE (higher is closer to human text)", ylabel="Perplexity")
    add_legend(panels, keys)


pareto = RowPerSetting(_draw_pareto)


def _draw_frontier_overlay(panels: SubFigure, view: SettingView) -> None:
    """At one step count: perplexity against MAUVE, beside MAUVE by strategy and unmask_temp."""
    means = view.at_one_level().sort_values("unmask_temp")
    strategies, temperatures = ordered_strategies(means), list(means["unmask_temp"].unique())
    scatter, by_temperature = panels.subplots(1, 2)
    width = _GROUP_WIDTH / len(strategies)
    for number, strategy in enumerate(strategies):
        rows, style = means[means["strategy"] == strategy], strategy_style(strategy)
        errors = rows["ppl_se"].fillna(0), rows["mauve_se"].fillna(0)
        scatter.errorbar(rows["mauve"], rows["ppl"], *errors, elinewidth=0.5, linewidth=0.6, mfc="white", **style)
        coldest = rows[rows["unmask_temp"] == temperatures[0]]
        scatter.plot(coldest["mauve"], coldest["ppl"], linestyle="none", zorder=3, **style)
        places = np.searchsorted(temperatures, rows["unmask_temp"]) + (number - (len(strategies) - 1) / 2) * width
        by_temperature.errorbar(
            places, rows["mauve"], errors[1], linestyle="none", elinewidth=0.6, markersize=3.5, **style
        )
    level = means["level"].iloc[0]
    keys = [
        *strategy_keys(means),
        key(temperature_label(temperatures[0]), marker="o"),
        *([key("Higher unmask temp.", marker="o", mfc="white")] if len(temperatures) > 1 else []),
        *draw_human_point(scatter, view),
        *draw_human(by_temperature, view, "mauve"),
    ]
    scale_metric(scatter, view, "ppl")
    scale_metric(by_temperature, view, "mauve")
    scatter.set(xlabel="MAUVE")
    by_temperature.set_xticks(range(len(temperatures)), [f"{temperature:g}" for temperature in temperatures])
    by_temperature.set(xlabel="Unmask temp.")
    add_legend(panels, keys, f"{level}; lines follow unmask_temp")


frontier_overlay = RowPerSetting(_draw_frontier_overlay)


def _draw_strategy_profiles(panels: SubFigure, view: SettingView) -> None:
    """Five measures per strategy, without noise on the order and with it."""
    level = busiest(view.levels, "level", _PAPER_STEPS)
    coldest = level["unmask_temp"] == level["unmask_temp"].min()
    warm = level[:0] if coldest.all() else busiest(level[~coldest], "unmask_temp", _PAPER_TEMPERATURE)
    means = level[coldest | level.index.isin(warm.index)]
    scaled, groups = profiles(means), list(means.groupby("unmask_temp"))
    angles = np.linspace(0, 2 * np.pi, len(scaled.columns) + 1)
    polar = {"projection": "polar", "theta_offset": np.pi / 2, "theta_direction": -1}
    row = panels.subplots(1, len(groups), subplot_kw=polar, squeeze=False)[0]
    for axes, (unmask_temp, rows) in zip(row, groups, strict=True):
        for index, strategy in rows["strategy"].items():
            values, style = [*scaled.loc[index], scaled.loc[index].iloc[0]], strategy_style(strategy)
            axes.plot(angles, values, markersize=3, linewidth=0.8, **style)
            axes.fill(angles, values, color=style["color"], alpha=0.06, linewidth=0)
        axes.set_xticks(angles[:-1], scaled.columns)
        axes.set_yticks([0, 0.5, 1], ["0", "", "1"], color=GREY, fontsize=6)
        axes.set(ylim=(-0.12, 1.05), title=temperature_label(unmask_temp), rlabel_position=36)
        axes.grid(linewidth=0.4)
        axes.spines["polar"].set_visible(False)
    add_legend(panels, strategy_keys(means), means["level"].iloc[0])


strategy_profiles = RowPerSetting(_draw_strategy_profiles)


def _has_truth(view: SettingView) -> bool:
    return bool(view.means["ppl_true"].notna().any())


def _draw_truth_distance(panels: SubFigure, view: SettingView) -> None:
    """How far each sampler's texts lie from the chain that the model knows perfectly."""
    distance = view.distance or "bigram_tv"
    levels = list(view.levels.groupby("level", sort=False))
    row = panels.subplots(1, len(levels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (level, rows) in zip(row, levels, strict=True):
        floor_key = draw_by_temperature(axes, view, rows, distance)
        axes.set_title(level)
        axes.label_outer()
    if distance != "bigram_tv":
        # It spans several powers of ten, and true samples lie on both sides of zero.
        row[0].set_yscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.5)
        row[0].yaxis.set_major_formatter("{x:g}")
        row[0].autoscale(axis="y")
    else:
        row[0].set_ylim(bottom=0)
    add_legend(panels, strategy_keys(view.levels) + floor_key)


truth_distance = RowPerSetting(_draw_truth_distance, _has_truth, row_inches=2.5)
