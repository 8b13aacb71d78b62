"""Cells by the budgets of passes or FLOPs that they serve, and whether they really spent them."""

import numpy as np
import pandas as pd

from care_eval.analysis.groups import SETTING, in_reading_order
from care_eval.store.format1 import stored_budget
from care_eval.study.limit import flops_text
from care_eval.study.strategies import parse_strategy

MATCHED, SATURATED, MISSED = "matched", "saturated", "missed"
_TOLERANCE = 0.05


def equal_nfe(one: float, other: float) -> bool:
    """Within 5%, or within one pass."""
    return bool(abs(one - other) <= max(1, _TOLERANCE * max(one, other)))


def most_equal_to(cost: float) -> float:
    """The greatest amount that `equal_nfe` takes for it."""
    return max(cost + 1, cost / (1 - _TOLERANCE))


def unequal_nfe_note(one: float, other: float) -> str:
    return "" if equal_nfe(one, other) else f"unequal NFE: {' and '.join(told_apart(one, other))}"


def mean_flops(side: pd.DataFrame) -> float:
    """NaN unless all of its cells have them."""
    return float(side["flops"].astype(float).mean(skipna=False)) if "flops" in side else np.nan


def spent(side: pd.DataFrame) -> float:
    """Of rows at one budget, in its unit."""
    return float(side[stored_budget(side["budget"].iloc[0]).unit].mean())


def unequal_work(one: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """What sets two sides' costs apart, though their passes do not show it."""
    notes, flops = [], (mean_flops(one), mean_flops(other))
    if equal_nfe(one["nfe"].mean(), other["nfe"].mean()) and not np.isnan(sum(flops)) and not equal_nfe(*flops):
        notes.append(f"equal in passes but not in FLOPs: {' against '.join(map(flops_text, flops))}")
    names = (side["strategy"].iloc[0] for side in (one, other))
    stopping = [name for name in names if "stop_at_end" in parse_strategy(name).common]
    return notes + [f"only {name} stops at an end token" for name in stopping if len(stopping) == 1]


def told_apart(one: float, other: float) -> list[str]:
    """Two unequal NFEs as whole numbers, unless these would look equal."""
    return [_passes(nfe) if equal_nfe(np.round(one), np.round(other)) else f"{nfe:.0f}" for nfe in (one, other)]


def unspent_notes(rows: pd.DataFrame) -> list[str]:
    """For the rows of `by_budget` that did not spend their budget."""
    notes = []
    for (strategy, budget, status), own in rows[rows["status"] != MATCHED].groupby(
        ["strategy", "budget", "status"], sort=False
    ):
        if not np.isnan(cost := spent(own)):
            amount = f"{flops_text(cost)} FLOPs" if stored_budget(budget).unit == "flops" else f"{_passes(cost)} passes"
            notes.append(f"{strategy} spends {amount} of the budget {stored_budget(budget).amount_text}: {status}")
    return notes


def _passes(mean: float) -> str:
    """Never rounded to a whole number, which could be one that matches."""
    texts = (f"{mean:.{decimals}f}" for decimals in (1, 2, 3))
    return next((text for text in texts if not text.endswith("0")), f"{mean:.0f}")


def by_budget(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell and `budget`. Its `status` goes by the NFE or the FLOPs measured over all seeds.

    A budget is also matched where what is left of it would not pay for one more step.
    """
    listed = cells.reindex(columns=["budgets", "budget_strategies"])
    rows = cells.assign(budget=listed["budgets"], strategy=listed["budget_strategies"])
    rows = rows.explode(["budget", "strategy"]).dropna(subset="budget").reset_index(drop=True)
    if rows.empty:
        return rows.assign(status=pd.Series(dtype=str))
    rows = rows.astype({"budget": int, "strategy": str})
    stuck = [budget in among for budget, among in zip(rows["budget"], rows["saturated_budgets"], strict=True)]
    keys = [column for column in (*SETTING, "strategy", "unmask_temp", "budget") if column in rows]
    by_flops = rows["budget"].map(lambda amount: stored_budget(amount).unit == "flops")
    cost = rows["nfe"].mask(by_flops, rows.get("flops"))
    seeds = rows.assign(stuck=stuck, cost=cost).groupby(keys, sort=False, dropna=False)
    cost, passes, steps = (seeds[column].transform("mean") for column in ("cost", "nfe", "steps"))
    saturated, left = seeds["stuck"].transform("any") & (cost < rows["budget"]), rows["budget"] - cost
    # A last pass may fill what the steps left masked, and is part of none of them.
    step_cost = np.ceil((passes - (steps > 1)) / steps) * (cost / passes).where(by_flops, 1)
    near = np.array(list(map(equal_nfe, cost, rows["budget"]))) | ((left > 0) & (left < step_cost))
    return rows.assign(status=np.select([saturated, near], [SATURATED, MATCHED], MISSED))


def by_steps(cells: pd.DataFrame) -> pd.DataFrame:
    """Without the cells that only a budget led to."""
    return cells[cells["by_steps"].ne(False)] if "by_steps" in cells else cells


def with_mean_steps(cells: pd.DataFrame) -> pd.DataFrame:
    """For means over seeds: a budget's cells get the mean of their steps, which can differ from seed to seed."""
    rows = by_level(cells)
    keys = [column for column in (*SETTING, "strategy", "unmask_temp") if column in rows]
    steps = rows.groupby([*keys, "level"], dropna=False)["steps"].transform("mean")
    rows["steps"] = steps.astype(int) if (steps % 1 == 0).all() else steps
    return in_reading_order(rows.drop_duplicates([*keys, "steps", "seed"]))


def by_level(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell and `level`, which is a step count or a budget: its `amount`, and whether it is `budgeted`."""
    steps, budgets = by_steps(cells).assign(amount=lambda rows: rows["steps"], budgeted=False), by_budget(cells)
    if len(budgets):
        steps = pd.concat([steps, budgets.assign(amount=budgets["budget"], budgeted=True)], ignore_index=True)
    names = zip(steps["amount"], steps["budgeted"], strict=True)
    return steps.assign(
        level=[str(stored_budget(amount)) if budgeted else f"{amount} steps" for amount, budgeted in names]
    )


def hurried(side: pd.DataFrame) -> str:
    """A warning for an adaptive order whose steps, and not its own rule, may have set the pace."""
    strategy, short = side["strategy"].iloc[0], (side["steps"] < side["generate_tokens"]).any()
    warning = f"{strategy} has fewer steps than tokens, so it commits at least as fast as none"
    return warning * bool(short and parse_strategy(strategy).has_adaptive_order)


def busiest(rows: pd.DataFrame, column: str, preferred: float) -> pd.DataFrame:
    """The rows at the value of `column` that the most strategies have; of several, the nearest to `preferred`."""
    keys = ["budgeted", "amount"] if column == "level" else [column]

    def merit(group: pd.DataFrame) -> tuple[float, ...]:
        value = group[keys[-1]].iloc[0]
        unbudgeted = column != "level" or not group["budgeted"].iloc[0]
        return group["strategy"].nunique(), unbudgeted, -abs(value - preferred), value

    return max((group for _, group in rows.groupby(keys)), key=merit)
