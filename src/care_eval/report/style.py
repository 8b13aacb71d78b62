"""What all figures share: type, one colour per method, and the human reference."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, LogLocator, NullFormatter, StrMethodFormatter

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.look import column_title, in_prose, look, strategy_name
from care_eval.report.wording import one_line
from care_eval.study.strategies import strategy_rank

RC: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    # Markers at the ends of an axis are then whole.
    "axes.xmargin": 0.07,
    "axes.ymargin": 0.09,
    "axes.titlepad": 4,
    "axes.labelpad": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "errorbar.capsize": 1.5,
    # A dollar sign in a model's name is text.
    "text.parse_math": False,
    "axes.labelsize": 7.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
}
GREY = "#666666"

# A legend's key with the space on both of its sides.
_KEY_INCHES = 0.35
_LEGEND_GAP_INCHES, _TICK_GAP_INCHES = 0.08, 0.04


def strategy_style(strategy: str, **others: Any) -> dict[str, Any]:
    return look().style(strategy) | others


def strategy_label(strategy: str) -> str:
    return strategy_name(look().shown_as(strategy), look().names)


def temperature_label(unmask_temp: float) -> str:
    return f"Unmask temp. {unmask_temp:g}"


def key(label: str, **style: Any) -> Line2D:
    """An entry of the legend. That of a strategy has the strategy as its `gid`."""
    return Line2D([], [], label=label, **{"color": GREY, "linestyle": "none", **style})


def strategy_keys(rows: pd.DataFrame) -> list[Artist]:
    shown = dict.fromkeys(map(look().shown_as, ordered_strategies(rows)))
    return [key(strategy_label(strategy), gid=strategy, **strategy_style(strategy)) for strategy in shown]


def printed(note: str) -> str:
    return in_prose(note, look().names, look().places)


def text_inches(text: str, font: FontProperties) -> float:
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def wrapped(text: str, inches: float, font: FontProperties) -> str:
    """Lines break at spaces, and after the hyphens of a word that is longer than a line."""
    lines = [""]
    for word in one_line(text).split():
        for part in re.split(r"(?<=\w-)", f"{word} ") if text_inches(word, font) > inches else [f"{word} "]:
            if lines[-1] and text_inches((lines[-1] + part).rstrip(), font) > inches:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.rstrip() for line in lines)


def fit(text: Text, inches: float) -> None:
    """Wraps it. Only a word that is too long by itself makes the type smaller."""
    font = text.get_fontproperties()
    if text.get_text():
        text.set_text(wrapped(text.get_text(), inches, font))
        text.set_fontsize(font.get_size() * min(1, inches / text_inches(text.get_text(), font)))


def thin_out_ticks(axes: Axes) -> None:
    """A tick that we placed loses its label if that would touch the one before it."""
    if axes.name == "polar" or not isinstance(axes.xaxis.get_major_locator(), FixedLocator):
        return
    font, ticks, labels, end = _small_font(), axes.get_xticks(), [], -math.inf
    for tick, label in zip(ticks, axes.xaxis.get_major_formatter().format_ticks(list(ticks)), strict=True):
        middle, half = axes.transData.transform((tick, 1))[0] / axes.figure.dpi, text_inches(label, font) / 2
        labels.append(label if middle - half > end + _TICK_GAP_INCHES else "")
        end = middle + half if labels[-1] else end
    axes.set_xticks(ticks, labels)


def _small_font() -> FontProperties:
    return FontProperties(size=RC["legend.fontsize"])


def add_legend(page: Figure, keys: Iterable[Artist]) -> float:
    """Sets each key once below the panels, the strategies' first and in their order. Gives the legend's height."""
    distinct = {(entry.get_label(), getattr(entry, "get_marker", str)()): entry for entry in keys}.values()
    strategies = [each for each in distinct if each.get_gid()]
    shown = sorted(strategies, key=lambda each: strategy_rank(str(each.get_gid())))
    shown += [each for each in distinct if each not in strategies]
    if not shown:
        return 0
    font, room = _small_font(), page.get_figwidth()
    labels = [wrapped(str(entry.get_label()), room - 2 * _KEY_INCHES, font) for entry in shown]
    widths = [_KEY_INCHES + text_inches(label, font) for label in labels]
    most = next((n for n in range(len(shown), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room), 1)
    spacing = {"columnspacing": 1.0, "handletextpad": 0.4, "labelspacing": 0.3, "borderpad": 0, "borderaxespad": 0.3}
    legend = page.legend(shown, labels, loc="outside lower center", ncols=most, **spacing)
    for text in legend.texts:
        fit(text, room - _KEY_INCHES)
    return (legend.get_window_extent().height / page.dpi) + _LEGEND_GAP_INCHES


def draw_series(axes: Axes, rows: pd.DataFrame, x: str, metric: str, **style: Any) -> None:
    """One strategy's means, with one standard error."""
    rows = rows.sort_values(x)
    style = strategy_style(rows["strategy"].iloc[0], **style)
    axes.errorbar(rows[x], rows[metric], rows[f"{metric}_se"].fillna(0), elinewidth=0.7, **style)


def mark_bars(axes: Axes, places: Sequence[float], strategy: str) -> None:
    """A strategy's marker at the foot of its bars, so that they do not depend on colour either."""
    style = strategy_style(strategy, linestyle="none", markersize=3.5, clip_on=False)
    axes.plot(places, [-0.025] * len(places), transform=axes.get_xaxis_transform(), **style)
    axes.tick_params("x", length=0, pad=9)


def draw_human(axes: Axes, view: SettingView, metric: str) -> list[Artist]:
    """A band of one standard error round the references' value, and its legend key."""
    mean, error = view.human[metric], view.human[f"{metric}_se"]
    if pd.isna(mean):
        return []
    axes.axhline(mean, color=GREY, linewidth=0.8, zorder=1)
    if pd.notna(error):
        axes.axhspan(mean - error, mean + error, color=GREY, alpha=0.15, linewidth=0)
    return [key(_human_label(view), linestyle="-", linewidth=0.8)]


def draw_human_point(axes: Axes, view: SettingView) -> list[Artist]:
    """The references on axes of MAUVE and perplexity, and their legend key."""
    human = view.human
    if pd.isna(human["mauve"]):
        return []
    star: dict[str, Any] = {"marker": "*", "markersize": 10, "color": GREY, "markerfacecolor": "white", "zorder": 4}
    axes.errorbar(human["mauve"], human["ppl"], human["ppl_se"], human["mauve_se"], elinewidth=0.5, **star)
    return [key(_human_label(view), **star)]


def _human_label(view: SettingView) -> str:
    return "Human reference" if view.means["ppl_true"].isna().all() else "True samples"


def at_several_temperatures(rows: pd.DataFrame) -> pd.DataFrame:
    """Leaves out what was run at one temperature only, which would be a lone point on a figure of lines."""
    lines = rows[rows.groupby(["strategy", "level"])["unmask_temp"].transform("size") > 1]
    return lines if len(lines) else rows


def draw_by_temperature(
    axes: Axes, view: SettingView, rows: pd.DataFrame, metric: str, title: str = ""
) -> list[Artist]:
    """A line per strategy over unmask_temp, and the human reference."""
    for strategy in ordered_strategies(rows):
        draw_series(axes, rows[rows["strategy"] == strategy], "unmask_temp", metric)
    temperatures = sorted(view.levels["unmask_temp"].unique())
    axes.set_xticks(temperatures, [f"{temperature:g}" for temperature in temperatures])
    margin = 0.1 * (temperatures[-1] - temperatures[0] or 1)
    axes.set(title=title, xlabel="Unmask temp.", xlim=(temperatures[0] - margin, temperatures[-1] + margin))
    scale_metric(axes, view, metric)
    return [*strategy_keys(rows), *draw_human(axes, view, metric)]


def scale_metric(axes: Axes, view: SettingView, metric: str) -> None:
    """Label and scale the vertical axis, or say why the panel is empty."""
    axes.set_ylabel(column_title(metric, look().names))
    if view.means[metric].isna().all():
        reason = "Too few\naccepted\ntexts"
        axes.set_yticks([])
        axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=axes.transAxes)
    elif metric == "ppl" and view.means[metric].max() > 4 * view.means[metric].min():
        scale_logarithmically(axes, wide=view.means[metric].max() > 300 * view.means[metric].min())


def scale_logarithmically(axes: Axes, wide: bool = False) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
