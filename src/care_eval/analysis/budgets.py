"""Cells by the limits that they serve: whether they spent a budget, and which budgets cannot be met at all.

A stored table has a budget as a bare number. `by_budget`, `by_level` and `unmet_budgets` read it, and give each row
the `unit` and `amount` of its limit, whether that is `budgeted`, and its name for people, the `level`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from care_eval.analysis.groups import (
    SETTING_AXES,
    TUNED_AXIS,
    by_setting,
    in_reading_order,
    setting_columns,
    temperatures_in,
)
from care_eval.errors import UserError
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.limit import UNMET, Limit, flops_text
from care_eval.study.strategies import parse_strategy

MATCHED, SATURATED, MISSED = "matched", "saturated", "missed"
#: What rows are given of their limits. A table that is stored must leave out those that it does not document.
LIMIT_COLUMNS = ["unit", "amount", "budgeted", "level"]
_TOLERANCE = 0.05
# A budget that cannot be met has no cell. So each cell lists, as JSON, those of its setting and of any without cells.
_UNMET_COLUMN = "budgets_unmet"
_UNMET_FIELDS = ["strategy", "unmask_temp", "budget", "least"]


def by_level(cells: pd.DataFrame) -> pd.DataFrame:
    """A row per cell and limit that it serves, be that a step count or a budget."""
    steps = by_steps(cells)
    steps = _with_limits(steps, (Limit("steps", amount) for amount in steps["steps"]))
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
        rows["dial"] = [[dial or None for dial in _dials(cell)] for cell in cells.to_dict("records")]
        exploded.append("dial")
    rows = rows.explode(exploded).dropna(subset="budget").reset_index(drop=True)
    rows = _with_limits(rows.astype({"budget": int, "strategy": str}), map(stored_budget, rows["budget"]))
    return rows.assign(status=_statuses(rows) if len(rows) else pd.Series(dtype=str))


def _dials(cell: Mapping[Any, Any]) -> list[str]:
    """For each of a cell's budgets, the setting that was found. It is empty where the steps were searched."""
    listed = cell["budget_dials"]
    return list(listed) if is_list_like(listed) else [""] * len(cell["budgets"])


def found_dial(side: pd.DataFrame) -> dict[str, str]:
    """The column `dial` for one strategy's seeds at one level, if it was searched: `tau=0.6`, or `tau=0.6 to 0.62`."""
    if not (found := sorted(set(side.get("dial", pd.Series()).dropna()), key=_dial_value)):
        return {}
    return {"dial": found[0] if len(found) == 1 else f"{found[0]} to {found[-1].partition('=')[2]}"}


def _dial_value(dial: str) -> float:
    return float(dial.partition("=")[2])


def _with_limits(rows: pd.DataFrame, limits: Iterable[Limit]) -> pd.DataFrame:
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
    seeds = rows.assign(stuck=stuck, cost=cost, share=_plugin_share(rows)).groupby(keys, sort=False, dropna=False)
    cost, passes, steps = (seeds[column].transform("mean") for column in ("cost", "nfe", "steps"))
    left = rows["budget"] - cost
    saturated = seeds["stuck"].transform("any") & (left > 0)
    # A last pass may fill what the steps left masked, and is part of none of them.
    step_cost = np.ceil((passes - (steps > 1)) / steps) * (cost / passes).where(by_flops, 1)
    near = np.array(list(map(equal_nfe, cost, rows["budget"]))) | ((left > 0) & (left < step_cost))
    uncounted = ~by_flops & (seeds["share"].transform("mean") > _TOLERANCE)
    return np.select([uncounted, saturated, near], [MISSED, SATURATED, MATCHED], MISSED)


def _plugin_share(rows: pd.DataFrame) -> pd.Series:
    return rows["plugin_share"].astype(float) if "plugin_share" in rows else pd.Series(np.nan, rows.index)


def has_own_work(side: pd.DataFrame) -> bool:
    """Whether its plug-in computes so much itself that passes do not measure its cost."""
    return bool(_plugin_share(side).mean() > _TOLERANCE)


def uncounted_work(*sides: pd.DataFrame) -> list[str]:
    """A note for each side that `has_own_work`, unless its budget is in FLOPs."""
    notes = []
    for side in filter(has_own_work, sides):
        if "unit" in side and side["unit"].iloc[0] == "flops":
            continue
        amount, advice = f"{_plugin_share(side).mean():.0%} of its FLOPs", "use --flops"
        if np.isnan(mean_flops(side)):
            amount = f"{flops_text(side['plugin_flops'].mean())} FLOPs"
            advice += ", on a model whose FLOPs are counted"
        strategy = side["strategy"].iloc[0]
        notes.append(f"{strategy} spends {amount} on matrix products of its own, which passes do not count: {advice}")
    return notes


def equal_cost(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Passes decide, unless a plug-in's own work is a real share of either side's cost."""
    if has_own_work(one) or has_own_work(other):
        return equal_nfe(mean_flops(one), mean_flops(other))
    return equal_nfe(one["nfe"].mean(), other["nfe"].mean())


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
    return bool(abs(one - other) <= max(1, _TOLERANCE * max(one, other)))


def most_equal_to(cost: float) -> float:
    """The greatest amount that `equal_nfe` takes for it."""
    return max(cost + 1, cost / (1 - _TOLERANCE))


def mean_flops(side: pd.DataFrame) -> float:
    """The mean is NaN unless all of the cells have FLOPs."""
    return float(side["flops"].astype(float).mean(skipna=False)) if "flops" in side else np.nan


def spent(side: pd.DataFrame) -> float:
    """The mean cost of rows at one budget, in its unit."""
    return float(side[limit_of(side).unit].mean())


def unequal_nfe_note(one: float, other: float) -> str:
    return "" if equal_nfe(one, other) else f"unequal NFE: {' and '.join(told_apart(one, other))}"


def told_apart(one: float, other: float) -> list[str]:
    """Two unequal NFEs as whole numbers, unless these would look equal."""
    return [_passes(nfe) if equal_nfe(np.round(one), np.round(other)) else f"{nfe:.0f}" for nfe in (one, other)]


def _passes(mean: float) -> str:
    """A mean is never rounded to a whole number, which could be one that matches."""
    texts = (f"{mean:.{decimals}f}" for decimals in (1, 2, 3))
    return next((text for text in texts if not text.endswith("0")), f"{mean:.0f}")


def unequal_work(one: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """What sets two sides' costs apart, though their passes do not show it."""
    notes, flops = [] if equal_cost(one, other) else uncounted_work(one, other), (mean_flops(one), mean_flops(other))
    if equal_nfe(one["nfe"].mean(), other["nfe"].mean()) and not np.isnan(sum(flops)) and not equal_nfe(*flops):
        notes.append(f"equal in passes but not in FLOPs: {' against '.join(map(flops_text, flops))}")
    names = (side["strategy"].iloc[0] for side in (one, other))
    stopping = [name for name in names if "stop_at_end" in parse_strategy(name).common]
    if len(stopping) == 1:
        notes.append(f"only {stopping[0]} stops at an end token")
    return notes


def forced_pace_note(side: pd.DataFrame) -> str:
    """A warning for an adaptive order whose steps, and not its own rule, may have set the pace."""
    strategy = side["strategy"].iloc[0]
    is_adaptive = parse_strategy(strategy).has_adaptive_order or pd.notna(side.iloc[0].get("adaptive_order"))
    if is_adaptive and (side["steps"] < side["generate_tokens"]).any():
        return f"{strategy} has fewer steps than tokens, so it commits at least as fast as none"
    return ""


def unspent_notes(rows: pd.DataFrame) -> list[str]:
    """A note for each strategy and budget, among rows of `by_budget`, that was not spent."""
    notes, unspent = [], rows[rows["status"] != MATCHED]
    for (strategy, _, status), own in unspent.groupby(["strategy", "budget", "status"], sort=False):
        limit, cost = limit_of(own), spent(own)
        if uncounted := uncounted_work(own):
            notes += [note for note in uncounted if note not in notes]
        elif not np.isnan(cost):
            number = flops_text(cost) if limit.unit == "flops" else _passes(cost)
            fate = "cannot use the rest" if status == SATURATED else "so misses it"
            budget = limit.spent_text(limit.amount)
            notes.append(f"{strategy} spends {number} of a budget of {budget}, and {fate}")
    return notes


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
    return _with_limits(rows, limits).assign(status=UNMET, notes=list(map(_least_text, rows["least"], limits)))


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
