"""Which curves two names select, and which of them may meet."""

from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from care_eval.analysis.budgets import by_level, uncounted_work
from care_eval.analysis.curves import COST_NAMES, Curve, curves_of, fair_cost, without_dials
from care_eval.analysis.groups import by_setting, join_notes
from care_eval.analysis.pairing import Arm, Pair, Side, at_equal_temperatures, narrowed, shared_columns
from care_eval.analysis.selection import named_by, require_named
from care_eval.errors import UserError
from care_eval.study.declarations.axis import OPTIONAL, optional_in
from care_eval.study.exhibits import Cost
from care_eval.study.strategies import parse_strategy


@dataclass(frozen=True)
class CurvePair(Pair):
    """Each arm has the cells of all of its curve's points."""

    curves: tuple[Curve, Curve]
    cost: Cost = "nfe"
    #: B's curves at its other temperatures.
    rivals: tuple[Curve, ...] = ()

    def against(self, rival: Curve) -> "CurvePair":
        return replace(self, b=_arm(rival), curves=(self.curves[0], rival), rivals=())


def find_curve_pairs(cells: pd.DataFrame, a: Side, b: Side, cost: Cost | None, unequal_temp: bool) -> list[CurvePair]:
    """Raises if there are none."""
    levels = by_level(cells).assign(**{name: level for name, level in OPTIONAL.items() if name not in cells})
    keys, pairs = shared_columns(cells, a, b), []
    for one, other in product(_selected(levels, a), _selected(levels, b)):
        arms = _arm(one), _arm(other)
        if arms[0].rows[keys].iloc[0].equals(arms[1].rows[keys].iloc[0]):
            pairs.append(CurvePair({key: arms[0][key] for key in keys}, *arms, (one, other)))
    pairs = at_equal_temperatures(pairs, a, b, unequal_temp)
    # A curve in blocks of 32 meets its rival in blocks of 32, if there is one.
    alike = {pair.curves[0] for pair in pairs if _shares_common_settings(pair)}
    pairs = [pair for pair in pairs if _shares_common_settings(pair) or pair.curves[0] not in alike]
    everywhere = _selected(levels, replace(b, only={}))
    return [replace(pair, cost=_cost(pair, cost), rivals=_rivals(pair, everywhere)) for pair in pairs]


def _arm(curve: Curve) -> Arm:
    return Arm(pd.concat(curve.points))


def _selected(levels: pd.DataFrame, side: Side) -> list[Curve]:
    """A name that leaves the dial open stands for all settings of the dial."""
    marks = named_by(side.strategy, levels.assign(strategy=without_dials(levels), dial="open"), side.plugins)
    rows = levels[marks | named_by(side.strategy, levels, side.plugins)]
    rows = narrowed(rows if len(rows) else levels[require_named(side.strategy, levels, side.plugins)], side)
    curves = [curve for _, own in by_setting(rows) for curve in curves_of(own) if len(curve.points) > 1]
    if not curves:
        raise UserError(
            f"{side.strategy} has no curve, which takes two cells that differ in their cost and only in their steps, "
            "their budget or their dial. Run it at several budgets, as in --nfe 16 32 64."
        )
    return curves


def _shares_common_settings(pair: CurvePair) -> bool:
    one, other = (parse_strategy(curve.strategy).common for curve in pair.curves)
    return one == other


def _cost(pair: CurvePair, asked: Cost | None) -> Cost:
    rows = pd.concat([pair.a.rows, pair.b.rows])
    cost = asked or fair_cost(rows)
    if cost not in rows or rows[cost].isna().any():
        raise UserError(f"Not all cells of {pair.setting['model']} have a count of {COST_NAMES[cost]}. Use --cost nfe.")
    if cost == "nfe" and (uncounted := uncounted_work(*(arm.rows.assign(unit=cost) for arm in (pair.a, pair.b)))):
        raise UserError(f"These curves cannot be compared in passes. {join_notes(*uncounted)}.")
    return cost


def _rivals(pair: CurvePair, curves: list[Curve]) -> tuple[Curve, ...]:
    if not pair.curves[1].levels:
        # Tuning has chosen among its temperatures already.
        return ()
    rivals = []
    for curve in (curve for curve in curves if curve.name == pair.curves[1].name):
        arm = _arm(curve)
        is_alike = all(arm[name] == pair.b[name] for name in ("setup", *optional_in(arm.rows)))
        if is_alike and arm.temperatures != pair.b.temperatures and arm.samples != pair.a.samples:
            rivals.append(curve)
    return tuple(rivals)
