"""Rankings of two strategies that flip between equal steps, equal NFE and equal FLOPs, or between metrics."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import MISSED, SATURATED, by_level, mean_flops
from care_eval.analysis.by_document import Spreads
from care_eval.analysis.cells import join_notes
from care_eval.analysis.groups import by_seed, by_setting, higher_is_better, judged_metrics
from care_eval.analysis.paired import holm, paired
from care_eval.store.format1 import stored_budget
from care_eval.study.bounds import ALPHA

_COLUMNS = ("between", "unmask_temp", "a", "b", "a_leads", "b_leads", "supported", "notes", "unit")


def reversals_table(cells: pd.DataFrame, spreads: Spreads | None = None) -> pd.DataFrame:
    """Holm's correction runs over all of a setting's pairs for one metric, whether they flip or not."""
    rows = []
    for setting, group in by_setting(cells):
        leads = pd.DataFrame(_leads(group, spreads))
        if leads.empty:
            continue
        leads["clear"] = leads.groupby("metric")["p"].transform(holm) <= ALPHA
        leads = leads[leads["lead"].abs() > 0]
        rows += [setting | row for flips in (_by_compute, _by_metric) for row in flips(leads)]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(_COLUMNS))


def _leads(cells: pd.DataFrame, spreads: Spreads | None) -> Iterator[dict[str, Any]]:
    """`lead` is above zero where a is the better, so a metric without a direction has none."""
    levels = by_level(cells)
    levels = levels[levels["status"] != MISSED] if "status" in levels else levels
    names = ["unmask_temp", "budgeted", "amount", "level"]
    metrics = [metric for metric in judged_metrics(cells) if higher_is_better(metric) is not None]
    for key, level in levels.groupby(names):
        for (a, one), (b, other) in combinations(by_seed(level).items(), 2):
            stuck = [side["strategy"].iloc[0] for side in (one, other) if SATURATED in list(side.get("status", []))]
            for metric in metrics:
                test = paired(one, other, metric, spreads)[1]
                lead = test["gap"] if higher_is_better(metric) else -test["gap"]
                numbers = {"metric": metric, "lead": lead, "p": test["p"], "unit": test["unit"], "saturated": stuck}
                numbers["flops"] = math.sqrt(mean_flops(one) * mean_flops(other))
                yield {**dict(zip(names, key, strict=True)), "a": a, "b": b, **numbers}


def _by_compute(leads: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Each budget of passes is set against the nearest step count, and each of FLOPs against the nearest in cost."""
    for (_, _, _, metric), same in leads.groupby(["unmask_temp", "a", "b", "metric"], sort=False):
        by_flops = same["budgeted"] & same["amount"].map(lambda amount: stored_budget(amount).unit == "flops")
        units = {"steps": same[~same["budgeted"]], "NFE": same[same["budgeted"] & ~by_flops], "FLOPs": same[by_flops]}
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
    sides = [leads[leads["lead"] > 0], leads[leads["lead"] < 0]]
    if all(len(side) for side in sides):
        listed = [
            ", ".join(f"{labels[row.Index]} by {abs(row.lead):.3g}{'*' * row.clear}" for row in side.itertuples())
            for side in sides
        ]
        stuck = (name for names in leads["saturated"] for name in names)
        notes = join_notes(*(f"{name} is saturated, and spends less than the budget" for name in stuck))
        supported = all(side["clear"].any() for side in sides)
        values = (
            between,
            *leads[["unmask_temp", "a", "b"]].iloc[0],
            *listed,
            supported,
            notes,
            ", ".join(leads["unit"].unique()),
        )
        yield dict(zip(_COLUMNS, values, strict=True))
