"""Perplexity against entropy over token_temp, with the human band."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from care_eval.protocols.frontiers.tables import Frontier, FrontierFamily, families
from care_eval.report.look import look
from care_eval.report.names import model_name
from care_eval.report.panels import Group, one_page
from care_eval.report.style import (
    GREY,
    key,
    scale_logarithmically,
    strategy_label,
    strategy_style,
)

_DASHES = ("-", "--", ":", "-.")
_PANEL_INCHES = 1.35


def page(cells: pd.DataFrame) -> Iterator[Figure]:
    """A group per family of frontiers, and a panel per level."""
    found, groups = families(cells), []
    variants = dict.fromkeys(_variant(each) for family in found for each in family.frontiers)
    dashes = dict(zip(variants, cycle(_DASHES)))
    for family in found:
        levels = dict.fromkeys(each.names["level"] for each in family.frontiers)
        panels = [partial(_draw_level, family=family, level=level, dashes=dashes) for level in levels]
        groups.append(Group(family.setting, [panels], least_width=_PANEL_INCHES, least_height=_PANEL_INCHES))
    return one_page(groups)


def _variant(frontier: Frontier) -> tuple[str, float]:
    return frontier.names["model"], frontier.names["unmask_temp"]


def _draw_level(axes: Axes, family: FrontierFamily, level: str, dashes: dict[tuple[str, float], str]) -> list[Artist]:
    keys = [_draw(axes, each, dashes[_variant(each)]) for each in family.frontiers if each.names["level"] == level]
    if math.isfinite(family.human["entropy"]):
        star: dict[str, Any] = {"marker": "*", "markersize": 10, "color": GREY, "markerfacecolor": "white"}
        axes.axvspan(*family.band, color=GREY, alpha=0.15, linewidth=0)
        axes.plot(family.human["entropy"], family.human["gen_ppl"], zorder=4, **star)
        band = Patch(color=GREY, alpha=0.15, linewidth=0, label="Human entropy, middle half")
        keys += [band, key("Human reference", **star)]
    # All of a family's panels span the same entropies.
    entropies = [point["entropy"] for each in family.frontiers for point in each.points()]
    axes.update_datalim([(entropy, 1) for entropy in entropies], updatey=False)
    axes.set(title=level, xlabel="Unigram entropy (nats)", ylabel="Generative perplexity", xmargin=0.15)
    scale_logarithmically(axes)
    return keys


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
        axes.annotate(f"{point.token_temp:g}", size=6, ha="right", color=style["color"], **place)
    model, strategy, unmask_temp = (frontier.names[name] for name in ("model", "strategy", "unmask_temp"))
    label = f"{model_name(model, look().names)}, {strategy_label(strategy)}"
    if unmask_temp:
        label += f", unmask temp. {unmask_temp:g}"
    return key(label, gid=strategy, linestyle=dash, **style)
