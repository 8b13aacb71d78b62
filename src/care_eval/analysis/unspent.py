"""Budgets that a strategy does not spend: those that it misses or leaves, and those that it cannot meet at all."""

import json
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from care_eval.analysis.arms import Arm, uncounted_work
from care_eval.analysis.budgets import MATCHED, SATURATED, limit_of, passes_text, with_limits
from care_eval.analysis.groups import SETTING_AXES, TUNED_AXIS, by_setting, setting_columns, temperatures_in
from care_eval.errors import UserError
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.limit import UNMET, Limit, flops_text

# A budget that cannot be met has no cell. So each cell lists, as JSON, those of its setting and of any without cells.
_UNMET_COLUMN = "budgets_unmet"
_UNMET_FIELDS = ["strategy", "unmask_temp", "budget", "least"]


def unspent_notes(rows: pd.DataFrame) -> list[str]:
    """A note for each strategy and budget, among rows of `by_budget`, that was not spent."""
    notes = []
    for _, own in rows[rows["status"] != MATCHED].groupby(["strategy", "budget", "status"], sort=False):
        arm = Arm(own)
        if uncounted := uncounted_work(arm):
            notes += uncounted
        elif pd.notna(arm.spent):
            number = flops_text(arm.spent) if arm["unit"] == "flops" else passes_text(arm.spent)
            fate = "cannot use the rest" if arm["status"] == SATURATED else "so misses it"
            notes.append(
                f"{arm.strategy} spends {number} of a budget of {arm.limit.spent_text(arm['amount'])}, and {fate}"
            )
    return list(dict.fromkeys(notes))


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
        own = [
            {name: each[name] for name in _UNMET_FIELDS} for each in dearest.values() if _setting(each) == _setting(row)
        ]
        row[_UNMET_COLUMN] = json.dumps(own + without_cells)
    return pd.DataFrame(rows).astype(cells.dtypes)


def _setting(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(row.get(name, OPTIONAL.get(name)) for name in ("setup", *SETTING_AXES))


def _asked(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return _setting(row), row["unmask_temp"], row["strategy"], row["budget"]


def _without(cell: dict[str, Any], unmet: Mapping[tuple[Any, ...], Any]) -> dict[str, Any]:
    served = zip(cell["budget_strategies"], cell["budgets"], strict=True)
    met = [_asked(cell | {"strategy": name, "budget": budget}) not in unmet for name, budget in served]
    lists = (name for name in ("budgets", "budget_strategies", "budget_dials") if is_list_like(cell.get(name)))
    cell = cell | {name: list(compress(cell[name], met)) for name in lists}
    return cell | {"saturated_budgets": [each for each in cell["saturated_budgets"] if each in cell["budgets"]]}


def nothing_is_met(unmet: Sequence[Mapping[str, Any]]) -> UserError:
    return UserError(
        f"No budget can be met, so there is nothing to tabulate. {unmet_text(_unmet_table(pd.DataFrame(unmet)))}"
    )


def unmet_budgets(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per setting, strategy, unmask_temp and `budget` that cannot be met, with its `status` and `notes`."""
    named = ["model", "task", "setup", *setting_columns(cells), *_UNMET_FIELDS, *temperatures_in(cells)]
    columns, rows = list(dict.fromkeys(named)), []
    # The lists are those of each token_temp, even where tuning chose it.
    tuned = {TUNED_AXIS: cells[TUNED_AXIS].iloc[0]} if TUNED_AXIS in cells and len(cells) else {}
    for setting, group in by_setting(cells.drop(columns=list(tuned))) if _UNMET_COLUMN in cells else ():
        listed = json.loads(next(iter(group[_UNMET_COLUMN].dropna()), "[]"))
        rows += [OPTIONAL | each if "setup" in each else setting | each for each in listed]
    return _unmet_table(pd.DataFrame(rows, columns=columns).assign(**tuned).drop_duplicates(ignore_index=True))


def _unmet_table(rows: pd.DataFrame) -> pd.DataFrame:
    limits = list(map(stored_budget, rows["budget"]))
    return with_limits(rows, limits).assign(status=UNMET, notes=list(map(_least_text, rows["least"], limits)))


def unmet_notes(unmet: pd.DataFrame, at_hand: str | None = None) -> list[str]:
    """A sentence for each model, task and strategy. Those of the setup `at_hand` do not name the model and task."""
    notes = []
    for (setup, strategy, unit), own in unmet.groupby(["setup", "strategy", "unit"], sort=False):
        budgets = " or ".join(Limit(unit, amount).amount_text for amount in sorted(own["amount"].unique()))
        where = "" if setup == at_hand else f" with {own['model'].iloc[0]} on {own['task'].iloc[0]}"
        least = _least_text(own["least"].min(), limit_of(own))
        notes.append(f"{strategy} cannot meet the budget {budgets}{where}: {least}")
    return notes


def unmet_text(unmet: pd.DataFrame) -> str:
    return " ".join(f"{note}." for note in unmet_notes(unmet))


def left_out_note(cells: pd.DataFrame) -> str:
    """What the caption of anything that is made from the cells says of budgets that cannot be met."""
    if _UNMET_COLUMN not in cells:
        return ""
    unmet = unmet_budgets(cells)
    where = " with {model} on {task}" if len({*cells["setup"], *unmet["setup"]}) > 1 else ""
    named = ", ".join(dict.fromkeys(map(f"{{strategy}} at {{level}}{where}".format_map, unmet.to_dict("records"))))
    return f"Where a budget cannot be met, its strategy has no result: {named}." if named else ""


def _least_text(least: float, limit: Limit) -> str:
    number = flops_text(least, 4) if limit.unit == "flops" else f"{round(least, 2):g}"
    return f"it takes at least {number} {limit.unit_text}"
