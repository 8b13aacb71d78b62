"""Perplexity against entropy over token_temp, with the human band."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from care_eval.protocols.frontiers.tables import Frontier, FrontierFamily, families
from care_eval.report.pages import new_page
from care_eval.report.style import (
    GREY,
    add_legend,
    add_title,
    key,
    scale_logarithmically,
    strategy_label,
    strategy_style,
)
from care_eval.report.wording import details

_DASHES = ("-", "--", ":", "-.")
_COLUMNS, _PANEL_INCHES = 3, 2.5


def pages(cells: pd.DataFrame) -> Iterator[Figure]:
    """A page per family of frontiers, and a panel per level."""
    for family in families(cells):
        levels = defaultdict(list)
        for frontier in family.frontiers:
            levels[frontier.names["level"]].append(frontier)
        variants = dict.fromkeys((each.names["model"], each.names["unmask_temp"]) for each in family.frontiers)
        dashes = dict(zip(variants, cycle(_DASHES)))
        columns, rows = min(_COLUMNS, len(levels)), math.ceil(len(levels) / _COLUMNS)
        page = new_page(_PANEL_INCHES * rows)
        keys: dict[str, Artist] = {}
        for place, (level, frontiers) in enumerate(levels.items(), start=1):
            first = page.axes[0] if page.axes else None
            axes = page.add_subplot(rows, columns, place, title=level, sharex=first, sharey=first)
            for frontier in frontiers:
                line = _draw(axes, frontier, dashes[frontier.names["model"], frontier.names["unmask_temp"]])
                keys[str(line.get_label())] = line
            _finish(axes, family, leftmost=(place - 1) % columns == 0)
        if math.isfinite(family.human["entropy"]):
            keys["band"] = Patch(color=GREY, alpha=0.15, linewidth=0, label="human entropy,\nmiddle half")
            keys["human"] = key("human reference", marker="*", markersize=10, markerfacecolor="white")
        add_legend(page, list(keys.values()))
        note = f"{details(family.setting)}. Labels are token_temp; bars are 95% bootstrap intervals."
        add_title(page, f"Frontiers on {family.setting['task']}", fill(note, 140))
        yield page


def _draw(axes: Axes, frontier: Frontier, dash: str) -> Artist:
    points = pd.DataFrame(frontier.points()).sort_values("entropy")
    style: dict[str, Any] = strategy_style(frontier.names["strategy"]) | {"markersize": 3.5}
    y_bars, x_bars = (
        [(points[f"{name}_{end}"] - points[name]).abs().fillna(0) for end in ("low", "high")]
        for name in ("gen_ppl", "entropy")
    )
    axes.errorbar(
        points["entropy"], points["gen_ppl"], y_bars, x_bars, elinewidth=0.4, capsize=0, linestyle="none", **style
    )
    # The tables read a curve linearly in perplexity, which is no straight line on this axis.
    curve = frontier.curves[0]
    between = np.linspace(curve.entropy[:-1], curve.entropy[1:], 12, axis=1).ravel()
    axes.plot(between, [curve.ppl_at(entropy) for entropy in between], color=style["color"], linestyle=dash)
    scored = list(points.dropna(subset="gen_ppl").itertuples())
    for point in scored[:1] + scored[-1:]:
        place: dict[str, Any] = {"xy": (point.entropy, point.gen_ppl), "xytext": (-3, 3), "textcoords": "offset points"}
        axes.annotate(f"{point.token_temp:g}", size=5.5, ha="right", color=style["color"], **place)
    model, strategy, unmask_temp = (frontier.names[name] for name in ("model", "strategy", "unmask_temp"))
    label = f"{model}, {strategy_label(strategy)}"
    if unmask_temp:
        label += f", unmask temp. {unmask_temp:g}"
    return key(label, linestyle=dash, **style)


def _finish(axes: Axes, family: FrontierFamily, leftmost: bool) -> None:
    if math.isfinite(family.human["entropy"]):
        axes.axvspan(*family.band, color=GREY, alpha=0.15, linewidth=0)
        axes.plot(family.human["entropy"], family.human["gen_ppl"], "*", ms=10, color=GREY, mfc="white", zorder=4)
    axes.set(xlabel="Unigram entropy (nats)", ylabel="Generative perplexity" if leftmost else "", xmargin=0.1)
    scale_logarithmically(axes)
