"""What all figures share: type, one colour and marker per strategy, and the human reference."""

import zlib
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from care_eval.analysis.groups import ordered_strategies
from care_eval.analysis.views import SettingView
from care_eval.study.declarations.metric import metric_named
from care_eval.study.strategies import shared_twin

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

# Okabe and Ito's colours, then Tol's; markers differ too, so that no reader depends on colour.
_STRATEGIES = {
    "none": ("#0072B2", "o"),
    "random": ("#009E73", "^"),
    "high_entropy": ("#D55E00", "s"),
    "low_confidence": ("#E69F00", "v"),
    "conf_entropy": ("#CC79A7", "D"),
    "agreement": ("#56B4E9", "P"),
    "running_confidence": ("#332288", "X"),
    "origin": ("#117733", "<"),
    "maskgit": ("#44AA99", ">"),
    "entropy": ("#999933", "p"),
    "entropy_top_p": ("#999933", "H"),
    "random_order": ("#882255", "h"),
    "left_to_right": ("#AA4499", "d"),
    "autoregressive": ("#000000", "8"),
    "ancestral": ("#117733", "o"),
    "remdm_cap": ("#88CCEE", "s"),
    "remdm_rescale": ("#6699CC", "^"),
    "remdm_conf": ("#004488", "D"),
    "remdm_loop": ("#44AA99", "v"),
    "rcr": ("#CC6677", "P"),
    "p2": ("#997700", "X"),
    "t2m": ("#661100", "<"),
    "core": ("#DDAA33", ">"),
    "wino": ("#7744AA", "*"),
    "sdar": ("#228833", "s"),
    "llada2": ("#4477AA", "v"),
    "llada2_edit": ("#AA3377", "P"),
    "fast_dllm_v2": ("#CCBB44", "D"),
    "bd3lm": ("#66CCEE", "X"),
    "margin": ("#994455", "p"),
    "threshold": ("#EE3377", "d"),
    "factor": ("#33BBEE", "h"),
    "eb_sampler": ("#EE7733", "8"),
    "klass": ("#009988", "H"),
    "dus": ("#555555", "^"),
    "pb_random": ("#882255", "h"),
    "pb_left_to_right": ("#AA4499", "d"),
    "pb_confidence_topk": ("#0072B2", "o"),
    "pb_topk_margin": ("#56B4E9", "P"),
    "pb_entropy_topk": ("#999933", "p"),
    "pb_confidence_threshold": ("#D55E00", "D"),
    "pb_confidence_factor": ("#009E73", "v"),
    "twin:high_entropy": ("#000000", "x"),
}
_SPARE_COLOURS = ("#661100", "#6699CC", "#CC6677", "#DDAA33", "#004488", "#997700", "#994455")
_SPARE_MARKERS = "osD^v<>phPX"


def strategy_style(strategy: str) -> dict[str, Any]:
    """Depends on the name alone, so a strategy looks the same in every figure of every study."""
    strategy = shared_twin(strategy)
    number = zlib.crc32(strategy.encode())
    spare = _SPARE_COLOURS[number % len(_SPARE_COLOURS)], _SPARE_MARKERS[number % len(_SPARE_MARKERS)]
    return dict(zip(("color", "marker"), _STRATEGIES.get(strategy, spare), strict=True))


def key(label: str, **style: Any) -> Line2D:
    return Line2D([], [], label=label, **{"color": GREY, "linestyle": "none", **style})


def strategy_keys(rows: pd.DataFrame) -> list[Artist]:
    return [key(strategy, **strategy_style(strategy)) for strategy in ordered_strategies(rows)]


def add_title(page: Figure | SubFigure, title: str, note: str) -> None:
    """With the note in small print below."""
    page.suptitle(title, fontweight="bold", fontsize=9)
    page.supxlabel(note, fontsize=6.5, color=GREY)


def add_legend(panels: SubFigure, keys: Sequence[Artist], title: str | None = None) -> None:
    """Beside the panels, where it covers no data."""
    labels = [str(entry.get_label()) for entry in keys]
    panels.legend(keys, labels, loc="outside right center", ncols=1 + len(keys) // 20, title=title, alignment="left")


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
    return "human reference" if view.means["ppl_true"].isna().all() else "true samples"


def swept(rows: pd.DataFrame) -> pd.DataFrame:
    """Without what was run at one temperature only, which would be a lone point on a figure of lines."""
    lines = rows[rows.groupby(["strategy", "level"])["unmask_temp"].transform("size") > 1]
    return lines if len(lines) else rows


def draw_by_temperature(axes: Axes, view: SettingView, rows: pd.DataFrame, metric: str) -> list[Artist]:
    """A line per strategy over unmask_temp, and the human reference, whose legend key it gives."""
    for strategy in ordered_strategies(rows):
        draw_series(axes, rows[rows["strategy"] == strategy], "unmask_temp", metric)
    temperatures = sorted(view.levels["unmask_temp"].unique())
    axes.set_xticks(temperatures, [f"{temperature:g}" for temperature in temperatures])
    axes.set(xlabel="unmask_temp", xmargin=0.1)
    scale_metric(axes, view, metric)
    return draw_human(axes, view, metric)


def scale_metric(axes: Axes, view: SettingView, metric: str) -> None:
    """Label and scale the vertical axis, or say why the panel is empty."""
    axes.set_ylabel(metric_named(metric).label)
    if metric == "mauve":
        axes.set_ylim(-0.03, 1.05)
    if view.means[metric].isna().all():
        reason = f"No {metric_named(metric).label}:\ntoo few accepted texts"
        axes.text(0.5, 0.5, reason, ha="center", va="center", color=GREY, transform=axes.transAxes)
    elif metric == "ppl" and view.means[metric].max() > 4 * view.means[metric].min():
        scale_logarithmically(axes, wide=view.means[metric].max() > 300 * view.means[metric].min())


def scale_logarithmically(axes: Axes, wide: bool = False) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
