"""What figures draw alike: methods' lines and keys, the human reference, and a metric's axis."""

from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.report.look import look
from care_eval.report.names import column_title, in_prose, strategy_name

GREY = "#666666"


def strategy_style(strategy: str, **others: Any) -> dict[str, Any]:
    return look().style(strategy) | others


def strategy_label(strategy: str) -> str:
    return strategy_name(look().shown_as(strategy), look().names)


def temperature_label(unmask_temp: float) -> str:
    return f"Unmask temp. {unmask_temp:g}"


def printed(note: str) -> str:
    return in_prose(note, look().names, look().places)


def key(label: str, **style: Any) -> Line2D:
    """An entry of the legend. That of a strategy has the strategy as its `gid`."""
    return Line2D([], [], label=label, **{"color": GREY, "linestyle": "none", **style})


def strategy_keys(rows: pd.DataFrame) -> list[Artist]:
    shown = dict.fromkeys(map(look().shown_as, ordered_strategies(rows)))
    return [key(strategy_label(strategy), gid=strategy, **strategy_style(strategy)) for strategy in shown]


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
        own = rows[rows["strategy"] == strategy].sort_values("unmask_temp")
        errors = own[f"{metric}_se"].fillna(0)
        axes.errorbar(own["unmask_temp"], own[metric], errors, elinewidth=0.7, **strategy_style(strategy))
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
        axes.set_yticks([])
        axes.text(0.5, 0.5, "Too few\naccepted\ntexts", ha="center", va="center", color=GREY, transform=axes.transAxes)
    elif metric == "ppl" and view.means[metric].max() > 4 * view.means[metric].min():
        scale_logarithmically(axes, wide=view.means[metric].max() > 300 * view.means[metric].min())


def scale_logarithmically(axes: Axes, wide: bool = False) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
