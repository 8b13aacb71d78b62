"""Rankings that flip between ways to count compute, or between metrics."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import SATURATED, by_level, mean_flops, without_missed
from care_eval.analysis.groups import (
    by_seed,
    by_setting,
    higher_is_better,
    join_notes,
    judged_metrics,
)
from care_eval.analysis.paired import ErrorsByDocument, holm, paired
from care_eval.study.bounds import ALPHA

_REVERSAL_COLUMNS = ("between", "unmask_temp", "a", "b", "a_leads", "b_leads", "supported", "notes", "unit")
_UNIT_NAMES = {"steps": "steps", "nfe": "NFE", "flops": "FLOPs"}
_LEVEL = ["budgeted", "amount", "level"]


def _ranked_metrics(cells: pd.DataFrame) -> list[str]:
    return [metric for metric in judged_metrics(cells) if higher_is_better(metric) is not None]


def reversals_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Rankings of two strategies that flip between equal steps, equal NFE and equal FLOPs, or between metrics.

    Holm's correction runs over all of a setting's pairs for one metric, whether they flip or not.
    """
    rows = []
    for setting, group in by_setting(cells):
        leads = pd.DataFrame(_leads(group, errors))
        if leads.empty:
            continue
        leads["clear"] = leads.groupby("metric")["p"].transform(holm) <= ALPHA
        leads = leads[leads["lead"].abs() > 0]
        rows += [setting | row for flips in (_by_compute, _by_metric) for row in flips(leads)]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(_REVERSAL_COLUMNS))


def _leads(cells: pd.DataFrame, errors: ErrorsByDocument) -> Iterator[dict[str, Any]]:
    """A row for each pair, level and metric. `lead` is above zero where a is the better."""
    names, metrics = ["unmask_temp", *_LEVEL, "unit"], _ranked_metrics(cells)
    for key, level in without_missed(by_level(cells)).groupby(names):
        for (a, one), (b, other) in combinations(by_seed(level).items(), 2):
            stuck = [side["strategy"].iloc[0] for side in (one, other) if SATURATED in list(side.get("status", []))]
            for metric in metrics:
                test = paired(one, other, metric, errors)[1]
                lead = test["gap"] if higher_is_better(metric) else -test["gap"]
                numbers = {
                    "metric": metric,
                    "lead": lead,
                    "p": test["p"],
                    "paired_by": test["unit"],
                    "saturated": stuck,
                }
                numbers["flops"] = math.sqrt(mean_flops(one) * mean_flops(other))
                yield {**dict(zip(names, key, strict=True)), "a": a, "b": b, **numbers}


def _by_compute(leads: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Each budget of passes is set against the nearest step count, and each of FLOPs against the nearest in cost."""
    for (_, _, _, metric), same in leads.groupby(["unmask_temp", "a", "b", "metric"], sort=False):
        units = {name: same[same["unit"] == unit] for unit, name in _UNIT_NAMES.items()}
        for one, other in combinations(units, 2):
            for index, budgeted in units[other].iterrows() if len(units[one]) else ():
                size = "flops" if other == "FLOPs" else "amount"
                nearest = (units[one][size] - budgeted[size]).abs().fillna(math.inf).idxmin()
                both = same.loc[[nearest, index]]
                yield from _flip(f"{one} and {other}", both, metric + " at " + both["level"])


def _by_metric(leads: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for (_, level, _, _), same in leads.groupby(["unmask_temp", "level", "a", "b"], sort=False):
        yield from _flip(f"metrics at {level}", same, same["metric"])


def _flip(between: str, leads: pd.DataFrame, labels: pd.Series) -> Iterator[dict[str, Any]]:
    """A row of the table, if each of the two strategies leads somewhere among these."""
    sides = [leads[leads["lead"] > 0], leads[leads["lead"] < 0]]
    if any(side.empty for side in sides):
        return
    listed = [
        ", ".join(f"{labels[row.Index]} by {abs(row.lead):.3g}{'*' if row.clear else ''}" for row in side.itertuples())
        for side in sides
    ]
    stuck = (name for names in leads["saturated"] for name in names)
    notes = join_notes(*(f"{name} is saturated, and spends less than the budget" for name in stuck))
    supported, paired_by = all(side["clear"].any() for side in sides), ", ".join(leads["paired_by"].unique())
    values = between, *leads[["unmask_temp", "a", "b"]].iloc[0], *listed, supported, notes, paired_by
    yield dict(zip(_REVERSAL_COLUMNS, values, strict=True))
