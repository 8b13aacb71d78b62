"""A method's curve: which of its cells lie along its dial, what they cost, and which two curves may meet."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.arms import Arm, Pair, arms_of, uncounted_work
from care_eval.analysis.budgets import TOLERANCE, found_dial
from care_eval.analysis.groups import by_setting, held_equal, is_tuned, join_notes
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.rivals import is_other_temperature
from care_eval.analysis.selection import (
    Side,
    at_equal_temperatures,
    named_by,
    narrowed,
    require_named,
    selectable,
    shared_columns,
)
from care_eval.errors import UserError
from care_eval.study.exhibits import Cost
from care_eval.study.strategies import ON, parse_strategy, strategy_rank

#: The column that names a plug-in's dial, so that no reader needs its file.
OWN_DIAL = "own_dial"
COST_NAMES = {"nfe": "passes", "flops": "FLOPs", "seconds": "seconds"}
_CAPPED = "with capped steps"


class Curve(Arm):
    """As an arm it has the cells of all of its points, and its `strategy` is what those have in common."""

    def __init__(self, strategy: str, restriction: str, points: Sequence[Arm]) -> None:
        """The `restriction` sets it apart from the method's curve along its dial, in words that follow its name."""
        #: Each point's cells, indexed by seed.
        self.points = tuple(point.rows for point in points)
        super().__init__(pd.concat(self.points))
        self.strategy, self.restriction, self.name = strategy, restriction, f"{strategy} {restriction}".strip()
        self.identity = self["setup"], self.name, None, self.axes
        #: Its level of each axis that is `held_equal`.
        self.levels = {name: self[name] for name in held_equal(self.rows)}

    def means(self, column: str) -> np.ndarray:
        return np.array([point[column].mean() for point in self.points])


def curves_of(rows: pd.DataFrame) -> list[Curve]:
    """The curves among one setting's cells, `by_level`. A cell that joins no other is a curve of one point."""
    curves = []
    for _, same in rows.groupby(held) if (held := held_equal(rows)) else [((), rows)]:
        lines = _lines(arms_of(same), is_tuned(rows))
        for strategy, restriction in sorted(lines, key=lambda line: (strategy_rank(line[0]), line[1])):
            points = _distinct(lines[strategy, restriction])
            if restriction == _CAPPED and all(map(_has_all_steps, points)):
                restriction = ""
            curves.append(Curve(strategy, restriction, points))
    return curves


def _lines(points: Sequence[Arm], tuned: bool) -> dict[tuple[str, str], list[Arm]]:
    """The points by their curve's strategy and restriction. Along a curve the dial moves or the steps do, never both.

    It is the dial for cells with a step for each token, and for those whose setting was run at no other steps.
    """
    points = points if tuned else _distinct(points, "strategy")
    runs, lines, turned = Counter(point.strategy for point in points), defaultdict(list), defaultdict(list)
    for point in points:
        if tuned:
            lines[parse_strategy(point.strategy).method, ""].append(point)
        elif not _dial_of(point.strategy, point[OWN_DIAL]):
            lines[point.strategy, ""].append(point)
        elif _has_all_steps(point) or (runs[point.strategy] == 1 and not point["budgeted"]):
            turned[_without_dial(point.strategy, point[OWN_DIAL]), _steps_in_words(point.rows)].append(point)
        else:
            lines[point.strategy, _CAPPED].append(point)
    for line, own in turned.items():
        lines[line if len(own) > 1 or found_dial(own[0].rows) else (own[0].strategy, _CAPPED)] += own
    return lines


def _without_dial(name: str, own_dial: object) -> str:
    strategy, dial = parse_strategy(name), _dial_of(name, own_dial)
    return replace(strategy, written=tuple(item for item in strategy.written if item[0] != dial)).text


def _dial_of(name: str, own_dial: object) -> str | None:
    """The key that sets the dial in the strategy's name. None means that the steps are its dial."""
    if isinstance(own_dial, str) and own_dial:
        return own_dial
    strategy = parse_strategy(name)
    for prefix, part in (("", strategy), (ON, strategy.order)):
        if part and part.built_in and part.built_in.dial:
            return prefix + part.built_in.dial.setting
    return None


def _has_all_steps(point: Arm) -> bool:
    return bool((point.rows["steps"] >= point["generate_tokens"]).all())


def _steps_in_words(point: pd.DataFrame) -> str:
    """Steps beyond one for each token change nothing unless something is remasked."""
    steps, tokens = point["steps"].max(), point["generate_tokens"].max()
    return "" if steps == tokens or (steps > tokens and not point["remasks"].any()) else f"in {steps:g} steps"


def _distinct(points: Sequence[Arm], *columns: str) -> list[Arm]:
    """A cell can serve several limits, and a saturated one has the samples of a shorter one."""
    first: dict[tuple[Any, ...], Arm] = {}
    for point in points:
        first.setdefault(tuple(point.rows[["samples_hash", "nfe", *columns]].itertuples()), point)
    return list(first.values())


def has_cost(cells: pd.DataFrame, cost: Cost) -> bool:
    return cost in cells and bool(cells[cost].notna().any())


def fair_cost(cells: pd.DataFrame) -> Cost:
    """Passes, unless a cache or the like makes some of them cheaper than others."""
    per_pass = cells.reindex(columns=["flops"])["flops"].astype(float) / cells["nfe"]
    return "flops" if per_pass.notna().all() and per_pass.max() > (1 + TOLERANCE) * per_pass.min() else "nfe"


def with_seconds(cells: pd.DataFrame, seconds: pd.DataFrame) -> pd.DataFrame:
    """Only one seed's cells are timed, so the others have none."""
    timed = seconds.groupby("samples_file")[["seconds", "device", "batch_size"]].first()
    return cells.join(timed, on="samples_file")


def curve_means(curve: Curve, cost: Cost, metric: str, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row for each point, with its `strategy`, its mean cost, and the metric's mean and `_se`."""
    rows = []
    for point in curve.points:
        mean, se, *_ = estimate(point, metric, errors)
        rows.append({"strategy": point["strategy"].iloc[0], metric: mean, f"{metric}_se": se, cost: point[cost].mean()})
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class CurvePair(Pair):
    a: Curve
    b: Curve
    cost: Cost = "nfe"
    #: B's curves at its other temperatures.
    rivals: tuple[Curve, ...] = ()


def find_curve_pairs(cells: pd.DataFrame, a: Side, b: Side, cost: Cost | None, unequal_temp: bool) -> list[CurvePair]:
    """Raises if there are none."""
    levels, keys = selectable(cells), shared_columns(cells, a, b)
    pairs = [
        CurvePair({key: one[key] for key in keys}, one, other)
        for one, other in product(_selected(levels, a), _selected(levels, b))
        if one.rows[keys].iloc[0].equals(other.rows[keys].iloc[0])
    ]
    pairs = at_equal_temperatures(pairs, a, b, unequal_temp)
    # A curve in blocks of 32 meets its rival in blocks of 32, if there is one.
    alike = [pair for pair in pairs if parse_strategy(pair.a.strategy).common == parse_strategy(pair.b.strategy).common]
    everywhere, found = _selected(levels, replace(b, only={})), []
    for pair in (pair for pair in pairs if pair in alike or pair.a not in (other.a for other in alike)):
        # Tuning has chosen among the temperatures already.
        others = (curve for curve in everywhere if curve.name == pair.b.name and not is_tuned(cells))
        rivals = tuple(curve for curve in others if is_other_temperature(pair, curve))
        found.append(replace(pair, cost=_cost(pair, cost), rivals=rivals))
    return found


def _selected(levels: pd.DataFrame, side: Side) -> list[Curve]:
    """A name that leaves the dial open stands for all settings of the dial."""
    opened = list(map(_without_dial, levels["strategy"], levels.reindex(columns=[OWN_DIAL])[OWN_DIAL]))
    marks = named_by(side.strategy, levels.assign(strategy=opened, dial="open"), side.plugins)
    rows = levels[marks | named_by(side.strategy, levels, side.plugins)]
    rows = narrowed(rows if len(rows) else levels[require_named(side.strategy, levels, side.plugins)], side)
    curves = [curve for _, own in by_setting(rows) for curve in curves_of(own) if len(curve.points) > 1]
    if not curves:
        raise UserError(
            f"{side.strategy} has no curve, which takes two cells that differ in their cost and only in their steps, "
            "their budget or their dial. Run it at several budgets, as in --nfe 16 32 64."
        )
    return curves


def _cost(pair: CurvePair, asked: Cost | None) -> Cost:
    rows = pd.concat([pair.a.rows, pair.b.rows])
    cost = asked or fair_cost(rows)
    if cost not in rows or rows[cost].isna().any():
        raise UserError(f"Not all cells of {pair.setting['model']} have a count of {COST_NAMES[cost]}. Use --cost nfe.")
    if uncounted := uncounted_work(*(Arm(curve.rows.assign(unit=cost)) for curve in (pair.a, pair.b))):
        raise UserError(f"These curves cannot be compared in passes. {join_notes(*uncounted)}.")
    return cost
