"""A study's conclusions: each strategy against the baseline. Its tables, summary, paper and site all show these."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import by_level, mean_flops, unmet_budgets
from care_eval.analysis.comparison import CONCLUSION_COLUMNS, conclusions_of
from care_eval.analysis.conclusions import VOID
from care_eval.analysis.contrasts import baseline_of
from care_eval.analysis.groups import by_setting, contests, held_equal, setting_columns
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.pairing import Arm, Pair
from care_eval.study.limit import Limit


def all_conclusions(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row for each strategy against the baseline at its own `level`, and at any other level that costs the same.

    The rows at `equal_compute` are the study's question, so the others do not count in their correction.
    """
    pairs, rows = list(_pairs(cells)), []
    for is_equal in (True, False):
        family = [pair for pair in pairs if pair.is_fair_question == is_equal]
        found = conclusions_of(family, cells, errors)
        rows += [
            _described(pair) | {"equal_compute": is_equal} | each for pair, each in zip(family, found, strict=True)
        ]
    return pd.DataFrame([*rows, *_unmet(cells)])


def conclusions_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Budgets come first. A strategy is shown at unequal compute only if it never has the baseline's."""
    table = all_conclusions(cells, errors)
    if table.empty:
        return table
    is_answer = table["equal_compute"] & (table["conclusion"] != VOID)
    has_answer = is_answer.groupby([table[name] for name in (*setting_columns(table), "strategy")], dropna=False)
    table = table[table["equal_compute"] | ~has_answer.transform("any")]
    table = table.assign(by_steps=table["budget"].isna(), unequal=~table["equal_compute"])
    order = ["unequal", "by_steps", *held_equal(cells), "budget"]
    table = pd.concat([rows.sort_values(order, kind="stable") for _, rows in by_setting(table)])
    # A saturated cell has the samples of a shorter one, and a budget can lead to the cells of a step count.
    is_repeated = table.duplicated([*setting_columns(table), "strategy", "samples"]) & table["by_steps"]
    return table[~is_repeated].drop(columns=["by_steps", "unequal", "samples"]).reset_index(drop=True)


def with_conclusions(table: pd.DataFrame, cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Gives each row of a table that sets a strategy against the baseline, at one level, that pair's conclusion."""
    found = all_conclusions(cells, errors) if len(table) else pd.DataFrame()
    if found.empty:
        return table.assign(**dict.fromkeys(CONCLUSION_COLUMNS))
    level = next(name for name in ("level", "budget", "steps") if name in table)
    found = found[found["level"] == found["baseline_level"]]
    if level != "level":
        found = found[found["budget"].notna() == (level == "budget")]
    keys = [name for name in (*setting_columns(found), "strategy", "unmask_temp", level) if name in table]
    by_key = {
        tuple(map(_comparable, row[: len(keys)])): row[len(keys) :] for row in _tuples(found, keys + CONCLUSION_COLUMNS)
    }
    rows = [by_key.get(tuple(map(_comparable, key)), (None,) * len(CONCLUSION_COLUMNS)) for key in _tuples(table, keys)]
    return table.join(pd.DataFrame(rows, table.index, CONCLUSION_COLUMNS))


def _tuples(table: pd.DataFrame, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    return iter(table[columns].itertuples(index=False, name=None))


def _comparable(value: Any) -> Any:
    """NaN is not equal to itself."""
    return None if pd.isna(value) else value


def _pairs(cells: pd.DataFrame) -> Iterator[Pair]:
    for setting, group in by_setting(by_level(cells)):
        levels = [(baseline_of(sides), sides) for sides in contests(group, "budgeted", "amount")]
        baselines = [Arm(baseline) for baseline, _ in levels if baseline is not None]
        for baseline, sides in levels:
            for arm in (Arm(side) for side in sides.values() if side is not baseline):
                own = [Pair(setting, arm, other) for other in baselines if other.rows is baseline]
                yield from own
                if not any(pair.is_fair_question for pair in own):
                    others = (Pair(setting, arm, other) for other in baselines)
                    equal = [pair for pair in others if pair.equal_compute and pair.equal_temperatures]
                    yield from equal[:1]


def _described(pair: Pair) -> dict[str, Any]:
    a, b = pair.a, pair.b
    row = pair.setting | {name: a[name] for name in ("strategy", "unmask_temp", "token_temp", "level")}
    row |= {"budget": a["amount"] if a["budgeted"] else None, "steps": a.mean("steps"), "nfe": a.nfe}
    row |= {"flops": mean_flops(a.rows), "baseline": b["strategy"], "baseline_level": b["level"]}
    return row | {"baseline_nfe": b.nfe, "baseline_flops": mean_flops(b.rows), "samples": (a.samples, b.samples)}


def _unmet(cells: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for row in unmet_budgets(cells).to_dict("records"):
        budget = Limit(row["unit"], row["amount"]).spent_text(row["amount"])
        sentence = f"At {budget}, nothing follows about {row['strategy']}, since {row['notes']}."
        named = {name: row[name] for name in (*setting_columns(cells), "strategy", "unmask_temp", "level", "budget")}
        named |= dict.fromkeys(("steps", "nfe", "baseline", "samples", *CONCLUSION_COLUMNS))
        yield named | {"baseline_level": row["level"], "equal_compute": True, "conclusion": VOID, "sentence": sentence}
