"""What all figures share: type, one colour per method, and the human reference."""

import math
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.look import in_prose, look, strategy_name
from care_eval.study.declarations.metric import metric_named

RC: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4.5,
    "errorbar.capsize": 1.5,
    # A dollar sign in a model's name is text.
    "text.parse_math": False,
    "axes.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
}
GREY = "#666666"

# The width of a legend's character and of its key, and the height of its line.
_CHARACTER_INCHES, _KEY_INCHES, _LINE_INCHES = 0.056, 0.4, 0.15


def strategy_style(strategy: str) -> dict[str, Any]:
    return look().style(strategy)


def strategy_label(strategy: str, characters: int = 1000) -> str:
    return fill(strategy_name(look().shown_as(strategy), look().names), characters)


def temperature_label(unmask_temp: float) -> str:
    return f"Unmask temp. {unmask_temp:g}"


def key(label: str, **style: Any) -> Line2D:
    return Line2D([], [], label=label, **{"color": GREY, "linestyle": "none", **style})


def strategy_keys(rows: pd.DataFrame) -> list[Artist]:
    shown = dict.fromkeys(map(look().shown_as, ordered_strategies(rows)))
    return [key(strategy_label(strategy), **strategy_style(strategy)) for strategy in shown]


def add_title(page: Figure | SubFigure, title: str, note: str) -> None:
    """The title opens the caption, and is not drawn."""
    add_note(page, f"{title}: {note}" if title and note else title or note, first=True)


def add_note(page: Figure | SubFigure, note: str, first: bool = False) -> None:
    """A page's label holds what its caption must say."""
    whole, note = page.get_figure(root=True), in_prose(" ".join(note.split()))
    assert whole is not None
    notes = [str(whole.get_label()), f"{note.rstrip('.')}." if note else ""]
    whole.set_label(" ".join(filter(None, notes[::-1] if first else notes)))


def add_legend(panels: Figure | SubFigure, keys: Sequence[Artist], title: str | None = None) -> None:
    """It stands below the panels, and the page grows to hold it. The title goes to the caption."""
    whole = panels.get_figure(root=True)
    assert whole is not None
    room = int((whole.get_figwidth() - _KEY_INCHES) / _CHARACTER_INCHES)
    labels = [fill(" ".join(str(entry.get_label()).split()), room) for entry in keys]
    columns = next((n for n in range(len(keys), 1, -1) if _legend_inches(labels, n) <= whole.get_figwidth()), 1)
    lines = sum(label.count("\n") + 1 for label in labels)
    whole.set_figheight(whole.get_figheight() + _LINE_INCHES * math.ceil(lines / columns))
    panels.legend(keys, labels, loc="outside lower center", ncols=columns, columnspacing=1.2, handletextpad=0.4)
    title = ", ".join((title or "").splitlines())
    add_note(panels, title[:1].upper() + title[1:])


def _legend_inches(labels: Sequence[str], columns: int) -> float:
    lengths = np.array_split([len(label) for label in labels], columns)
    return sum(_KEY_INCHES + _CHARACTER_INCHES * own.max() for own in lengths)


def draw_series(axes: Axes, rows: pd.DataFrame, x: str, metric: str, **style: Any) -> None:
    """One strategy's means, with one standard error."""
    rows = rows.sort_values(x)
    style = strategy_style(rows["strategy"].iloc[0]) | style
    axes.errorbar(rows[x], rows[metric], rows[f"{metric}_se"].fillna(0), elinewidth=0.7, **style)


def mark_bars(axes: Axes, places: Sequence[float], strategy: str) -> None:
    """A strategy's marker at the foot of its bars, so that they do not depend on colour either."""
    style: dict[str, Any] = strategy_style(strategy) | {"linestyle": "none", "markersize": 3.5, "clip_on": False}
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


def draw_by_temperature(axes: Axes, view: SettingView, rows: pd.DataFrame, metric: str) -> list[Artist]:
    """A line per strategy over unmask_temp, and the human reference, whose legend key it gives."""
    for strategy in ordered_strategies(rows):
        draw_series(axes, rows[rows["strategy"] == strategy], "unmask_temp", metric)
    temperatures = sorted(view.levels["unmask_temp"].unique())
    axes.set_xticks(temperatures, [f"{temperature:g}" for temperature in temperatures])
    axes.set(xlabel="Unmask temp.", xmargin=0.1)
    scale_metric(axes, view, metric)
    return draw_human(axes, view, metric)


def scale_metric(axes: Axes, view: SettingView, metric: str) -> None:
    """Label and scale the vertical axis, or say why the panel is empty."""
    axes.set_ylabel(fill(look().names.get(metric, metric_named(metric).label), 26))
    if view.means[metric].isna().all():
        reason = f"No {metric_named(metric).label}:\ntoo few accepted texts"
        axes.set_yticks([])
        axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=axes.transAxes)
    elif metric == "ppl" and view.means[metric].max() > 4 * view.means[metric].min():
        scale_logarithmically(axes, wide=view.means[metric].max() > 300 * view.means[metric].min())


def scale_logarithmically(axes: Axes, wide: bool = False) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
