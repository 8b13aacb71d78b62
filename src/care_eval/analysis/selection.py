"""What a strategy's name selects, wherever a user gives one, and which cells of two such names may be paired."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeVar

import pandas as pd

from care_eval.analysis.arms import Pair, arms_of, uncounted_work
from care_eval.analysis.budgets import by_level, told_apart
from care_eval.analysis.groups import is_tuned, join_notes, ordered_strategies, setting_columns, strategies_of
from care_eval.errors import UserError, unknown_name
from care_eval.study.declarations.axis import AXES, OPTIONAL, level_text
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.strategies import StrategySpec, parse_strategy, strategy_rank

#: Gives a study's plug-ins by name. It reads the store, so it is called only where their defaults are needed.
Plugins = Callable[[], Mapping[str, StrategyPlugin]]
#: What can narrow a side, and its column.
SELECTORS = {"steps": "steps", "nfe": "budget", "flops": "budget", **{axis.name: axis.name for axis in AXES}}
AnyPair = TypeVar("AnyPair", bound=Pair)


def named_by(name: str, rows: pd.DataFrame, plugins: Plugins = dict) -> pd.Series:
    """Marks the rows that a name stands for.

    A method's name stands for all of its settings. A name with settings stands for those, with defaults for the rest,
    so the default alone is chosen by spelling one out.
    """
    wanted, strategies = parse_strategy(name), strategies_of(rows).astype(object)
    found = _matches(wanted, strategies, rows, plugins)
    if wanted.is_twin:
        # At equal steps the protocol's rules share one twin, under any of their names.
        at_steps = rows.reindex(columns=["budget", "status"]).isna().all(axis=1)
        found |= at_steps & _matches(wanted.stored, strategies.map(lambda each: each.stored), rows, plugins)
    if not found.any() and not wanted.written:
        # A rule's name also stands for the rule on another order.
        return strategies.map(lambda each: each.title == wanted.title).astype(bool)
    return found


def require_named(name: str, rows: pd.DataFrame, plugins: Plugins = dict) -> pd.Series:
    """As `named_by`, but a name that stands for nothing is a mistake."""
    if not (found := named_by(name, rows, plugins)).any():
        known = ordered_strategies(rows)
        raise unknown_name("strategy", name, known, f"There are: {', '.join(known)}.")
    return found


def is_method(name: str) -> bool:
    strategy = parse_strategy(name)
    return strategy.spelling == parse_strategy(strategy.method).spelling


def _matches(wanted: StrategySpec, strategies: pd.Series, rows: pd.DataFrame, plugins: Plugins) -> pd.Series:
    if is_method(wanted.text):
        return strategies.map(lambda each: each.method == wanted.method).astype(bool)
    known = {} if wanted.built_in and (wanted.order or wanted).built_in else plugins()
    meant, found = _meaning(wanted, known), pd.Series(False, rows.index)
    # A dial that was searched is no longer at its default.
    is_searched = rows.reindex(columns=["dial"])["dial"].notna()
    for strategy in (each for each in set(strategies) if each.title == wanted.title):
        settings, is_open = _meaning(strategy, known)
        if (settings, is_open) == meant:
            found |= strategies == strategy
        elif settings == meant[0] and is_open:
            found |= (strategies == strategy) & ~is_searched
    return found


def _meaning(strategy: StrategySpec, plugins: Mapping[str, StrategyPlugin]) -> tuple[Hashable, bool]:
    """Its settings, which are the same whether or not defaults are spelt out, and whether its dial is open."""
    with suppress(UserError):
        return strategy.canonical(plugins).spelling, bool(strategy.with_plugin(plugins).open_dial)
    # Tables may have come without the store that describes their plug-ins.
    return strategy.spelling, False


@dataclass(frozen=True)
class Side:
    """A method or a strategy as a user names it, perhaps narrowed to `only` some values of the `SELECTORS`."""

    strategy: str
    only: Mapping[str, tuple[float | str, ...]] = field(default_factory=dict)
    plugins: Plugins = field(default=dict, compare=False)


def find_pairs(
    cells: pd.DataFrame, a: Side, b: Side, unequal_nfe: bool = False, unequal_temp: bool = False
) -> tuple[list[Pair], list[Pair]]:
    """The pairs to test, and those at one level that were left out for unequal NFE. Raises if there are none."""
    levels = selectable(cells)
    sides = [narrowed(levels[require_named(side.strategy, levels, side.plugins)], side) for side in (a, b)]
    if sides[0].index.equals(sides[1].index):
        raise UserError(f"Both sides are {a.strategy}. Name two strategies, or narrow one as in none@steps=64.")
    keys = shared_columns(cells, a, b)
    arms = [{key: arms_of(rows) for key, rows in side.groupby(keys, sort=False, dropna=False)} for side in sides]
    pairs = [
        Pair(dict(zip(keys, key, strict=True)), one, other)
        for key in arms[0]
        for one, other in product(arms[0][key], arms[1].get(key, ()))
        if one.identity != other.identity
    ]
    pairs = at_equal_temperatures(pairs, a, b, unequal_temp)
    # Of pairs with the same samples, the one that says most is kept: a budget's, and then one at equal steps.
    pairs.sort(key=lambda pair: (not pair.shares_budget, pair.a["level"] != pair.b["level"]))
    fair = [pair for pair in pairs if pair.is_fair_question]
    unfair = [pair for pair in pairs if not pair.is_fair_question]
    unfair = [pair for pair in unfair if pair.a["level"] == pair.b["level"]] or ([] if fair else unfair)
    if not fair and not unequal_nfe:
        one, other = unfair[0].a, unfair[0].b
        if uncounted := uncounted_work(one, other):
            raise UserError(f"{a.strategy} and {b.strategy} never have equal compute. {join_notes(*uncounted)}.")
        raise UserError(
            f"{a.strategy} and {b.strategy} never have equal NFE ({told_apart(one.nfe, other.nfe)} passes at "
            f"{one['level']}). Run both with --nfe {round(one.nfe)}, or add --allow_unequal_nfe."
        )
    tested = _distinct(fair + unfair if unequal_nfe else fair)
    left_out = _distinct(tested + unfair)[len(tested) :]
    return sorted(tested, key=_reading_order), left_out


def selectable(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells `by_level`, with a column for each axis that a side can be narrowed to."""
    lacking = {name: level for name, level in OPTIONAL.items() if name not in cells}
    return by_level(cells).assign(**lacking).reset_index(drop=True)


def shared_columns(cells: pd.DataFrame, a: Side, b: Side) -> list[str]:
    """Levels of an optional axis meet only where the sides ask for different ones."""
    crossed = ["token_temp", *(name for name in OPTIONAL if a.only.get(name) != b.only.get(name))]
    return [column for column in setting_columns(cells) if column not in crossed]


def at_equal_temperatures(pairs: list[AnyPair], a: Side, b: Side, unequal_temp: bool) -> list[AnyPair]:
    """If there are no such pairs, it gives all or raises."""
    if not pairs:
        raise UserError(f"{a.strategy} and {b.strategy} have no two cells of one model and task. Run them together.")
    if not any(pair.equal_temperatures for pair in pairs) and not unequal_temp:
        found = join_notes(*pairs[0].unequal_axes.values())
        raise UserError(
            f"{a.strategy} and {b.strategy} share no temperature ({found}), and temperature moves the scores more "
            "than strategies do. Run both at one temperature, or add --allow_unequal_temp."
        )
    return [pair for pair in pairs if pair.equal_temperatures] or pairs


def _reading_order(pair: Pair) -> tuple[Any, ...]:
    temperatures = () if is_tuned(pair.a.rows) else pair.a.temperatures
    return temperatures, pair.a.nfe, pair.b.nfe, strategy_rank(pair.a.strategy), strategy_rank(pair.b.strategy)


def narrowed(rows: pd.DataFrame, side: Side) -> pd.DataFrame:
    for name, values in side.only.items():
        column = rows.get(SELECTORS[name], pd.Series(index=rows.index, dtype=float))
        if not column.isin(values).any():
            there = ", ".join(map(level_text, sorted(column.dropna().unique()))) or "none"
            raise UserError(f"{side.strategy} has no cell with {name} {level_text(values[0])}. It has: {there}.")
        rows = rows[column.isin(values)]
    return rows


def _distinct(pairs: list[Pair]) -> list[Pair]:
    """A saturated cell has the samples of a shorter one, and one test must not count twice."""
    first: dict[tuple[Any, ...], Pair] = {}
    for pair in pairs:
        identity = *pair.setting.values(), pair.a.samples, pair.b.samples, pair.a.axes, pair.b.axes
        first.setdefault(identity, pair)
    return list(first.values())
