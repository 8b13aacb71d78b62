"""An arm is one strategy's cells at one level. Which arms meet, and whether two of them had equal terms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import MISSED, SATURATED, equal_nfe, found_dial, has_own_work, told_apart
from care_eval.analysis.groups import SETTING_AXES, by_seed, held_equal, is_tuned, setting_columns, temperatures_in
from care_eval.study.declarations.axis import AXES, level_text
from care_eval.study.limit import Limit, flops_text
from care_eval.study.strategies import BASELINE, BEST_OF, baseline_among, parse_strategy

TEMPERATURES = ("unmask_temp", "token_temp")
#: These columns of `by_level` tell levels apart, and sort step counts before budgets.
LEVEL = ("budgeted", "amount")


class Arm:
    """One strategy's cells at one level and temperatures, indexed by seed."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows, self._first = rows, rows.iloc[0].to_dict()
        self.strategy: str = self["strategy"]
        self.limit = Limit(self["unit"], self["amount"])
        self.steps, self.nfe, self.flops = self.mean("steps"), self.mean("nfe"), self.mean("flops", skipna=False)
        #: The mean cost in the unit of its budget.
        self.spent = self.flops if self["unit"] == "flops" else self.nfe
        self.has_own_work = has_own_work(rows)
        self.samples = tuple(rows.get("samples_hash", ()))
        self.temperatures = tuple(self[name] for name in TEMPERATURES)
        self.axes = tuple(self[axis.name] for axis in AXES)
        #: It tells a study's arms apart.
        self.identity = self["setup"], self.strategy, self["level"], self.axes

    def __getitem__(self, column: str) -> Any:
        """The first cell's value, or None if the table has no such column."""
        return self._first.get(column)

    def mean(self, column: str, skipna: bool = True) -> float:
        return float(self.rows[column].astype(float).mean(skipna=skipna)) if column in self.rows else math.nan

    def described(self, level: str) -> dict[str, Any]:
        """The start of its row in a table that has its limit in the column `level`."""
        row = {name: self[name] for name in (*temperatures_in(self.rows), level, "strategy")}
        row |= {"steps": self.steps, "nfe": self.nfe, "status": self["status"], **found_dial(self.rows)}
        return row | {"flops": self.flops, "seeds": len(self.rows)}


def arms_of(rows: pd.DataFrame) -> list[Arm]:
    """The rows are of one setup, `by_level`."""
    groups = rows.groupby(["strategy", *LEVEL, *(axis.name for axis in AXES if axis.name in rows)], dropna=False)
    return [Arm(group.set_index("seed").sort_index()) for _, group in groups]


def contests(rows: pd.DataFrame, compute: Sequence[str] = LEVEL) -> Iterator[tuple[Arm, Arm | None]]:
    """Each arm of one setting, with the baseline that shares its `compute` columns and what is `held_equal`."""
    for _, same in rows.groupby([*held_equal(rows), *compute]):
        arms = {name: Arm(side) for name, side in by_seed(same).items()}
        # Tuning may have given the baseline other settings than the default ones.
        tuned = (name for name in arms if is_tuned(rows) and parse_strategy(name).name == BASELINE)
        baseline = arms.get(next(tuned, baseline_among(arms) or ""))
        yield from ((arm, baseline) for arm in arms.values())


def uncounted_work(*arms: Arm) -> list[str]:
    """A note for each arm that `has_own_work`, unless its budget is in FLOPs."""
    notes = []
    for arm in (arm for arm in arms if arm.has_own_work and arm["unit"] != "flops"):
        amount, advice = f"{arm.mean('plugin_share'):.0%} of its FLOPs", "use --flops"
        if math.isnan(arm.flops):
            amount = f"{flops_text(arm.mean('plugin_flops'))} FLOPs"
            advice += ", on a model whose FLOPs are counted"
        notes.append(
            f"{arm.strategy} spends {amount} on matrix products of its own, which passes do not count: {advice}"
        )
    return notes


def forced_pace_note(arm: Arm) -> str:
    """A warning for an adaptive order whose steps, and not its own rule, may have set the pace."""
    is_adaptive = parse_strategy(arm.strategy).has_adaptive_order or pd.notna(arm["adaptive_order"])
    if is_adaptive and (arm.rows["steps"] < arm.rows["generate_tokens"]).any():
        return f"{arm.strategy} has fewer steps than tokens, so it commits at least as fast as none"
    return ""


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

    @property
    def equal_cost(self) -> bool:
        """Passes decide, unless a plug-in's own work is a real share of either side's cost."""
        if self.a.has_own_work or self.b.has_own_work:
            return equal_nfe(self.a.flops, self.b.flops)
        return equal_nfe(self.a.nfe, self.b.nfe)

    @property
    def equal_compute(self) -> bool:
        return self.shares_budget or self.equal_cost

    @property
    def is_fair_question(self) -> bool:
        """A pair in which a side missed the budget counts too, so that its conclusion says so."""
        return self.equal_cost or self.asks_one_budget

    @property
    def unequal_axes(self) -> dict[str, str]:
        """A note for each axis that the sides should share and do not."""
        a, b = self.a, self.b
        held = [*held_equal(a.rows), *(name for name in SETTING_AXES if name in setting_columns(a.rows))]
        unequal = (name for name in held if a[name] != b[name])
        return {name: f"unequal {name}: {level_text(a[name])} against {level_text(b[name])}" for name in unequal}

    @property
    def equal_temperatures(self) -> bool:
        return self.unequal_axes.keys().isdisjoint(TEMPERATURES)

    @property
    def unequal_work(self) -> Iterator[str]:
        """What sets the sides' costs apart, though their passes do not show it."""
        a, b = self.a, self.b
        if not self.equal_cost:
            yield from uncounted_work(a, b)
        if equal_nfe(a.nfe, b.nfe) and not math.isnan(a.flops + b.flops) and not equal_nfe(a.flops, b.flops):
            yield f"equal in passes but not in FLOPs: {flops_text(a.flops)} against {flops_text(b.flops)}"
        stopping = [arm.strategy for arm in (a, b) if "stop_at_end" in parse_strategy(arm.strategy).common]
        if len(stopping) == 1:
            yield f"only {stopping[0]} stops at an end token"

    @property
    def conditions(self) -> Iterator[str]:
        """What sets the sides apart besides their passes."""
        yield from self.unequal_work
        yield from self.unequal_axes.values()
        for arm in (self.a, self.b):
            if self.shares_budget and arm["status"] == SATURATED:
                number = flops_text(arm.spent) if arm["unit"] == "flops" else f"{arm.spent:.1f}".removesuffix(".0")
                yield f"{arm.strategy} is saturated at {number} of {arm.limit.amount_text} {arm.limit.unit_text}"
            if parse_strategy(arm.strategy).name == BEST_OF:
                yield f"{arm.strategy} samples colder"
            if warning := forced_pace_note(arm):
                yield warning

    @property
    def caveats(self) -> Iterator[str]:
        if not self.equal_compute and not equal_nfe(self.a.nfe, self.b.nfe):
            yield f"unequal NFE: {told_apart(self.a.nfe, self.b.nfe)}"
        yield from self.conditions
