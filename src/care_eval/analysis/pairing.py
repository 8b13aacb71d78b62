"""Which cells of two strategies may be paired."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import pandas as pd

from care_eval.analysis.budgets import (
    MISSED,
    SATURATED,
    by_level,
    equal_cost,
    equal_nfe,
    forced_pace_note,
    limit_of,
    spent,
    told_apart,
    uncounted_work,
    unequal_work,
)
from care_eval.analysis.groups import (
    SETTING_AXES,
    held_equal,
    is_tuned,
    join_notes,
    setting_columns,
)
from care_eval.analysis.selection import Plugins, require_named
from care_eval.errors import UserError
from care_eval.study.declarations.axis import AXES, OPTIONAL, level_text
from care_eval.study.limit import flops_text
from care_eval.study.strategies import BEST_OF, parse_strategy, strategy_rank

TEMPERATURES = ("unmask_temp", "token_temp")
#: What can narrow a side, and its column.
SELECTORS = {"steps": "steps", "nfe": "budget", "flops": "budget", **{axis.name: axis.name for axis in AXES}}


@dataclass(frozen=True)
class Side:
    """A method or a strategy as a user names it, perhaps narrowed to `only` some values of the `SELECTORS`."""

    strategy: str
    only: Mapping[str, tuple[float | str, ...]] = field(default_factory=dict)
    plugins: Plugins = field(default=dict, compare=False)


@dataclass(frozen=True)
class Arm:
    """One strategy at one level and temperatures, indexed by seed."""

    rows: pd.DataFrame

    def __getitem__(self, column: str) -> Any:
        if column not in self._first:
            self._first[column] = self.rows[column].tolist()[0]
        return self._first[column]

    @cached_property
    def _first(self) -> dict[str, Any]:
        """The first row, as far as it has been read."""
        return {}

    def mean(self, column: str) -> float:
        return float(self.rows[column].mean())

    @cached_property
    def nfe(self) -> float:
        return self.mean("nfe")

    @property
    def temperatures(self) -> tuple[float, ...]:
        return tuple(self[name] for name in TEMPERATURES)

    @property
    def axes(self) -> tuple[Any, ...]:
        return tuple(self[axis.name] for axis in AXES)

    @property
    def name(self) -> tuple[Any, ...]:
        """It tells the arms of one setting apart."""
        return self["strategy"], self["level"], self.axes

    @property
    def samples(self) -> tuple[str, ...]:
        return tuple(self.rows["samples_hash"])


@dataclass(frozen=True)
class Pair:
    setting: dict[str, Any]
    a: Arm
    b: Arm

    @property
    def asks_one_budget(self) -> bool:
        return bool(self.a["budgeted"] and self.a["level"] == self.b["level"])

    @property
    def shares_budget(self) -> bool:
        """A strategy that cannot spend a budget takes part with the most that it can spend."""
        return self.asks_one_budget and MISSED not in (self.a["status"], self.b["status"])

    @cached_property
    def equal_compute(self) -> bool:
        return self.shares_budget or equal_cost(self.a.rows, self.b.rows)

    @property
    def is_fair_question(self) -> bool:
        """A pair in which a side missed the budget counts too, so that its conclusion says so."""
        return self.equal_compute or self.asks_one_budget

    @property
    def equal_temperatures(self) -> bool:
        return all(self.a[name] == self.b[name] for name in self._held_equal if name in TEMPERATURES)

    @property
    def _held_equal(self) -> list[str]:
        return [*held_equal(self.a.rows), *(name for name in SETTING_AXES if name in setting_columns(self.a.rows))]

    @property
    def unequal_axes(self) -> list[str]:
        names = (name for name in self._held_equal if self.a[name] != self.b[name])
        return [f"unequal {name}: {level_text(self.a[name])} against {level_text(self.b[name])}" for name in names]

    @property
    def caveats(self) -> Iterator[str]:
        if not self.equal_compute and not equal_nfe(self.a.nfe, self.b.nfe):
            yield f"unequal NFE: {' against '.join(told_apart(self.a.nfe, self.b.nfe))}"
        yield from self.conditions

    @property
    def conditions(self) -> Iterator[str]:
        """What sets the sides apart besides their passes."""
        yield from unequal_work(self.a.rows, self.b.rows)
        yield from self.unequal_axes
        for arm in (self.a, self.b):
            if self.shares_budget and arm["status"] == SATURATED:
                limit, cost = limit_of(arm.rows), spent(arm.rows)
                number = flops_text(cost) if limit.unit == "flops" else f"{cost:.1f}".removesuffix(".0")
                yield f"{arm['strategy']} is saturated at {number} of {limit.amount_text} {limit.unit_text}"
            if parse_strategy(arm["strategy"]).name == BEST_OF:
                yield f"{arm['strategy']} samples colder"
            if warning := forced_pace_note(arm.rows):
                yield warning


AnyPair = TypeVar("AnyPair", bound=Pair)


def find_pairs(
    cells: pd.DataFrame, a: Side, b: Side, unequal_nfe: bool = False, unequal_temp: bool = False
) -> tuple[list[Pair], list[Pair]]:
    """The pairs to test, and those at one level that were left out for unequal NFE. Raises if there are none."""
    levels = by_level(cells).assign(**{name: level for name, level in OPTIONAL.items() if name not in cells})
    levels = levels.reset_index(drop=True)
    sides = [narrowed(levels[require_named(side.strategy, levels, side.plugins)], side) for side in (a, b)]
    if sides[0].index.equals(sides[1].index):
        raise UserError(f"Both sides are {a.strategy}. Name two strategies, or narrow one as in none@steps=64.")
    keys = shared_columns(cells, a, b)
    arms = [{key: arms_of(rows) for key, rows in side.groupby(keys, sort=False, dropna=False)} for side in sides]
    pairs = [
        Pair(dict(zip(keys, key, strict=True)), one, other)
        for key in arms[0]
        for one, other in product(arms[0][key], arms[1].get(key, ()))
        if one.name != other.name
    ]
    pairs = at_equal_temperatures(pairs, a, b, unequal_temp)
    # Of pairs with the same samples, the one that says most is kept: a budget's, and then one at equal steps.
    pairs.sort(key=lambda pair: (not pair.shares_budget, pair.a["level"] != pair.b["level"]))
    fair = [pair for pair in pairs if pair.is_fair_question]
    unfair = [pair for pair in pairs if not pair.is_fair_question]
    unfair = [pair for pair in unfair if pair.a["level"] == pair.b["level"]] or ([] if fair else unfair)
    if not fair and not unequal_nfe:
        if uncounted := uncounted_work(unfair[0].a.rows, unfair[0].b.rows):
            raise UserError(f"{a.strategy} and {b.strategy} never have equal compute. {join_notes(*uncounted)}.")
        raise UserError(
            f"{a.strategy} and {b.strategy} never have equal NFE "
            f"({' against '.join(told_apart(unfair[0].a.nfe, unfair[0].b.nfe))} passes at "
            f"{unfair[0].a['level']}). Run both with --nfe {round(unfair[0].a.nfe)}, or add --allow_unequal_nfe."
        )
    tested = _distinct(fair + unfair if unequal_nfe else fair)
    left_out = _distinct(tested + unfair)[len(tested) :]
    return sorted(tested, key=_reading_order), left_out


def shared_columns(cells: pd.DataFrame, a: Side, b: Side) -> list[str]:
    """Levels of an optional axis meet only where the sides ask for different ones."""
    crossed = ["token_temp", *(name for name in OPTIONAL if a.only.get(name) != b.only.get(name))]
    return [column for column in setting_columns(cells) if column not in crossed]


def at_equal_temperatures(pairs: list[AnyPair], a: Side, b: Side, unequal_temp: bool) -> list[AnyPair]:
    """If there are no such pairs, it gives all or raises."""
    if not pairs:
        raise UserError(f"{a.strategy} and {b.strategy} have no two cells of one model and task. Run them together.")
    if not any(pair.equal_temperatures for pair in pairs) and not unequal_temp:
        found = join_notes(*pairs[0].unequal_axes)
        raise UserError(
            f"{a.strategy} and {b.strategy} share no temperature ({found}), and temperature moves the scores more "
            "than strategies do. Run both at one temperature, or add --allow_unequal_temp."
        )
    return [pair for pair in pairs if pair.equal_temperatures] or pairs


def _reading_order(pair: Pair) -> tuple[Any, ...]:
    temperatures = () if is_tuned(pair.a.rows) else pair.a.temperatures
    return temperatures, pair.a.nfe, pair.b.nfe, strategy_rank(pair.a["strategy"]), strategy_rank(pair.b["strategy"])


def narrowed(rows: pd.DataFrame, side: Side) -> pd.DataFrame:
    for name, values in side.only.items():
        column = rows.get(SELECTORS[name], pd.Series(index=rows.index, dtype=float))
        if not column.isin(values).any():
            there = ", ".join(map(level_text, sorted(column.dropna().unique()))) or "none"
            raise UserError(f"{side.strategy} has no cell with {name} {level_text(values[0])}. It has: {there}.")
        rows = rows[column.isin(values)]
    return rows


def arms_of(rows: pd.DataFrame) -> list[Arm]:
    """The rows are of one setup, `by_level`."""
    groups = rows.groupby(["strategy", "budgeted", "amount", *(axis.name for axis in AXES if axis.name in rows)])
    return [Arm(group.set_index("seed").sort_index()) for _, group in groups]


def _distinct(pairs: list[Pair]) -> list[Pair]:
    """A saturated cell has the samples of a shorter one, and one test must not count twice."""
    first: dict[tuple[Any, ...], Pair] = {}
    for pair in pairs:
        identity = *pair.setting.values(), pair.a.samples, pair.b.samples, pair.a.axes, pair.b.axes
        first.setdefault(identity, pair)
    return list(first.values())
