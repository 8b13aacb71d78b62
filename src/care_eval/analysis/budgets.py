"""Cells by the limits that they serve, and whether they spent their budgets.

A stored table has a budget as a bare number. `by_budget` and `by_level` read it, and give each row the `unit` and
`amount` of its limit, whether that is `budgeted`, and its name for people, the `level`.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from care_eval.analysis.groups import in_reading_order, setting_columns, temperatures_in
from care_eval.store.format1 import stored_budget
from care_eval.study.limit import Limit
from care_eval.study.strategies import parse_strategy

MATCHED, SATURATED, MISSED = "matched", "saturated", "missed"
#: What rows are given of their limits. A table that is stored must leave out those that it does not document.
LIMIT_COLUMNS = ["unit", "amount", "budgeted", "level"]
#: Costs that differ by no more than this share count as equal.
TOLERANCE = 0.05


def by_level(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell and limit that it serves, be that a step count or a budget."""
    steps = by_steps(cells)
    steps = with_limits(steps, (Limit("steps", amount) for amount in steps["steps"]))
    return pd.concat([steps, by_budget(cells)], ignore_index=True) if has_budgets(cells) else steps


def has_budgets(cells: pd.DataFrame) -> bool:
    return "budgets" in cells and bool(cells["budgets"].explode().notna().any())


def by_steps(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells without those that only a budget led to."""
    return cells[cells["by_steps"].ne(False)] if "by_steps" in cells else cells


def by_budget(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell and `budget`. Its `status` goes by the NFE or the FLOPs measured over all seeds.

    Where some budget was met by a dial, the column `dial` has the setting that was found, as in `tau=0.6`, or null.
    """
    listed = cells.reindex(columns=["budgets", "budget_strategies"])
    rows = cells.assign(budget=listed["budgets"], strategy=listed["budget_strategies"])
    exploded = ["budget", "strategy"]
    if "budget_dials" in cells:
        # A cell lists no dial if only steps were searched, and otherwise an empty one for each such budget.
        rows["dial"] = [
            [dial or None for dial in dials] if is_list_like(dials) else [None] * len(budgets)
            for dials, budgets in zip(cells["budget_dials"], cells["budgets"], strict=True)
        ]
        exploded.append("dial")
    rows = rows.explode(exploded).dropna(subset="budget").reset_index(drop=True)
    rows = with_limits(rows.astype({"budget": int, "strategy": str}), map(stored_budget, rows["budget"]))
    return rows.assign(status=_statuses(rows) if len(rows) else pd.Series(dtype=str))


def found_dial(side: pd.DataFrame) -> dict[str, str]:
    """The column `dial` for one strategy's seeds at one level, if it was searched: `tau=0.6`, or `tau=0.6 to 0.62`."""
    if not (found := sorted(set(side.get("dial", pd.Series()).dropna()), key=_dial_value)):
        return {}
    return {"dial": found[0] if len(found) == 1 else f"{found[0]} to {found[-1].partition('=')[2]}"}


def _dial_value(dial: str) -> float:
    return float(dial.partition("=")[2])


def with_limits(rows: pd.DataFrame, limits: Iterable[Limit]) -> pd.DataFrame:
    described = [(limit.unit, limit.amount, limit.is_budget, str(limit)) for limit in limits]
    columns = pd.DataFrame(described, rows.index, LIMIT_COLUMNS).astype({"amount": int, "budgeted": bool})
    return rows.assign(**columns)


def limit_of(rows: pd.DataFrame) -> Limit:
    """The limit that all of these rows have."""
    return Limit(rows["unit"].iloc[0], int(rows["amount"].iloc[0]))


def _statuses(rows: pd.DataFrame) -> np.ndarray:
    """A budget is also matched where what is left of it would not pay for one more step."""
    stuck = [budget in among for budget, among in zip(rows["budget"], rows["saturated_budgets"], strict=True)]
    keys = [*setting_columns(rows), "strategy", *temperatures_in(rows), "budget"]
    by_flops = rows["unit"] == "flops"
    cost = rows["nfe"].mask(by_flops, rows.get("flops"))
    share = pd.Series(rows.get("plugin_share"), rows.index, float)
    seeds = rows.assign(stuck=stuck, cost=cost, share=share).groupby(keys, sort=False, dropna=False)
    cost, passes, steps = (seeds[column].transform("mean") for column in ("cost", "nfe", "steps"))
    left = rows["budget"] - cost
    saturated = seeds["stuck"].transform("any") & (left > 0)
    # A last pass may fill what the steps left masked, and is part of none of them.
    step_cost = np.ceil((passes - (steps > 1)) / steps) * (cost / passes).where(by_flops, 1)
    near = np.array(list(map(equal_nfe, cost, rows["budget"]))) | ((left > 0) & (left < step_cost))
    uncounted = ~by_flops & (seeds["share"].transform("mean") > TOLERANCE)
    return np.select([uncounted, saturated, near], [MISSED, SATURATED, MATCHED], MISSED)


def has_own_work(side: pd.DataFrame) -> bool:
    """Whether its plug-in computes so much itself that passes do not measure its cost."""
    return "plugin_share" in side and bool(side["plugin_share"].astype(float).mean() > TOLERANCE)


def without_missed(levels: pd.DataFrame) -> pd.DataFrame:
    return levels[levels["status"] != MISSED] if "status" in levels else levels


def with_mean_steps(cells: pd.DataFrame) -> pd.DataFrame:
    """A budget's cells get the mean of their steps, which can differ by seed, so that a mean over seeds has one row.

    All budgets that a dial meets have the same steps, so those cells are named by the setting of their middle seed.
    """
    rows = by_level(cells)
    keys = [*setting_columns(rows), "strategy", *temperatures_in(rows)]
    steps = rows.groupby([*keys, "level"], dropna=False)["steps"].transform("mean")
    rows["steps"] = steps.astype(int) if (steps % 1 == 0).all() else steps
    if "dial" in rows:
        for _, seeds in rows.dropna(subset="dial").groupby([*keys, "level"], dropna=False):
            setting, _, value = sorted(seeds["dial"], key=_dial_value)[len(seeds) // 2].partition("=")
            named = parse_strategy(seeds["strategy"].iloc[0]).with_settings({setting: value})
            rows.loc[seeds.index, "strategy"] = named.text
    return in_reading_order(rows.drop_duplicates([*keys, "steps", "seed"]))


def busiest(rows: pd.DataFrame, column: str, preferred: float) -> pd.DataFrame:
    """The rows at the value of `column` that the most strategies have; of several, the nearest to `preferred`."""
    keys = ["budgeted", "amount"] if column == "level" else [column]

    def merit(group: pd.DataFrame) -> tuple[float, ...]:
        value = group[keys[-1]].iloc[0]
        unbudgeted = column != "level" or not group["budgeted"].iloc[0]
        return group["strategy"].nunique(), unbudgeted, -abs(value - preferred), value

    return max((group for _, group in rows.groupby(keys)), key=merit)


def equal_nfe(one: float, other: float) -> bool:
    """Whether they are within 5%, or within one pass."""
    return bool(abs(one - other) <= max(1, TOLERANCE * max(one, other)))


def most_equal_to(cost: float) -> float:
    """The greatest amount that `equal_nfe` takes for it."""
    return max(cost + 1, cost / (1 - TOLERANCE))


def unequal_nfe_note(one: float, other: float) -> str:
    return "" if equal_nfe(one, other) else f"unequal NFE: {told_apart(one, other, ' and ')}"


def told_apart(one: float, other: float, between: str = " against ") -> str:
    """Two unequal NFEs as whole numbers, unless these would look equal."""
    look_equal = equal_nfe(np.round(one), np.round(other))
    return between.join(passes_text(nfe) if look_equal else f"{nfe:.0f}" for nfe in (one, other))


def passes_text(mean: float) -> str:
    """A mean is never rounded to a whole number, which could be one that matches."""
    texts = (f"{mean:.{decimals}f}" for decimals in (1, 2, 3))
    return next((text for text in texts if not text.endswith("0")), f"{mean:.0f}")
