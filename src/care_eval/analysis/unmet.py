"""Budgets that a strategy cannot meet even with its fewest steps. They have no cell, so other rows list them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.groups import by_setting, setting_columns
from care_eval.errors import UserError
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import AXES, OPTIONAL
from care_eval.study.limit import flops_text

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
