"""Cells by the budgets of passes or FLOPs that they serve, and whether they really spent them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.groups import SETTING, by_setting, in_reading_order, setting_columns
from care_eval.errors import UserError
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import AXES, OPTIONAL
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


UNMET = "cannot be met"
#: As JSON, those of the row's setting, and those of any setting that has no cell at all.
COLUMN = "budgets_unmet"
_OWN = ["strategy", "unmask_temp", "budget", "least"]
_SETTING = ["setup", *(axis.name for axis in AXES if axis.name != "unmask_temp")]


def with_unmet_column(cells: pd.DataFrame, unmet: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Each of `unmet` has its setting, `strategy`, `unmask_temp`, `budget`, and the `least` that the strategy costs.

    A budget that one seed cannot meet is taken from all seeds, since those that are left would be the cheap ones.
    """
    if not unmet:
        return cells
    dearest = {_asked(each): each for each in sorted(unmet, key=lambda each: each["least"])}
    rows = [_without(row, dearest) for row in cells.to_dict("records")]
    rows = [row for row in rows if row["by_steps"] or row["budgets"]]
    if not rows:
        raise nothing_is_met(unmet)
    present = set(map(_setting, rows))
    without_cells = [each for each in dearest.values() if _setting(each) not in present]
    for row in rows:
        own = [{name: each[name] for name in _OWN} for each in dearest.values() if _setting(each) == _setting(row)]
        row[COLUMN] = json.dumps(own + without_cells)
    return pd.DataFrame(rows).astype(cells.dtypes)


def _setting(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(row.get(name, OPTIONAL.get(name)) for name in _SETTING)


def _asked(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return _setting(row), row["unmask_temp"], row["strategy"], row["budget"]


def _without(cell: dict[str, Any], unmet: Mapping[tuple[Any, ...], Any]) -> dict[str, Any]:
    served = zip(cell["budget_strategies"], cell["budgets"], strict=True)
    met = [
        (name, budget) for name, budget in served if _asked(cell | {"strategy": name, "budget": budget}) not in unmet
    ]
    budgets = [budget for _, budget in met]
    saturated = [budget for budget in cell["saturated_budgets"] if budget in budgets]
    return cell | {"budgets": budgets, "budget_strategies": [name for name, _ in met], "saturated_budgets": saturated}


def nothing_is_met(unmet: Sequence[Mapping[str, Any]]) -> UserError:
    return UserError(f"No budget can be met, so there is nothing to tabulate. {unmet_text(pd.DataFrame(unmet))}")


def unmet_budgets(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per setting, strategy, unmask_temp and `budget`, with its `status` and `notes`."""
    columns, rows = list(dict.fromkeys(["model", "task", "setup", *setting_columns(cells), *_OWN])), []
    for setting, group in by_setting(cells) if COLUMN in cells else ():
        listed = json.loads(next(iter(group[COLUMN].dropna()), "[]"))
        rows += [OPTIONAL | each if "setup" in each else setting | each for each in listed]
    table = pd.DataFrame(rows, columns=columns).drop_duplicates(ignore_index=True)
    return table.assign(status=UNMET, notes=list(map(_least_text, table["least"], table["budget"])))


def unmet_notes(unmet: pd.DataFrame, at_hand: str | None = None) -> list[str]:
    """A sentence for each model, task and strategy. Those of the setup `at_hand` do not name the model and task."""
    notes = []
    for _, own in unmet.groupby(
        ["setup", "strategy", unmet["budget"].map(lambda amount: stored_budget(amount).unit == "flops")], sort=False
    ):
        first, budgets = (
            own.iloc[0],
            " or ".join(stored_budget(amount).amount_text for amount in sorted(own["budget"].unique())),
        )
        where = "" if first["setup"] == at_hand else f" with {first['model']} on {first['task']}"
        least = _least_text(own["least"].min(), first["budget"])
        notes.append(f"{first['strategy']} cannot meet the budget {budgets}{where}: {least}")
    return notes


def unmet_text(unmet: pd.DataFrame) -> str:
    return " ".join(f"{note}." for note in unmet_notes(unmet))


def left_out_note(cells: pd.DataFrame) -> str:
    """For the caption of anything that is made from the cells."""
    pairs = unmet_budgets(cells)[["strategy", "budget"]].drop_duplicates().to_numpy()
    named = ", ".join(f"{strategy} at {stored_budget(budget)!s}" for strategy, budget in pairs)
    return f"Where a budget cannot be met, its strategy has no result: {named}." if named else ""


def _least_text(least: float, budget: int) -> str:
    cost = f"{flops_text(least, 4)} FLOPs" if stored_budget(budget).unit == "flops" else f"{round(least, 2):g} passes"
    return f"its fewest steps take {cost}"
