"""Rankings that flip between ways to count compute, or between metrics."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd

from care_eval.analysis.all_pairs import all_paired
from care_eval.analysis.budgets import SATURATED, by_level, mean_flops, without_missed
from care_eval.analysis.groups import (
    by_seed,
    by_setting,
    higher_is_better,
    join_notes,
    judged_metrics,
)
from care_eval.analysis.paired import ErrorsByDocument, holm
from care_eval.study.bounds import ALPHA

_REVERSAL_COLUMNS = ("between", "unmask_temp", "a", "b", "a_leads", "b_leads", "supported", "notes", "unit")
_UNIT_NAMES = {"steps": "steps", "nfe": "NFE", "flops": "FLOPs"}


class _Lead(NamedTuple):
    """How one pair stands at one level, in one metric."""

    unmask_temp: float
    amount: int
    level: str
    unit: str
    a: str
    b: str
    saturated: list[str]
    flops: float
    metric: str
    #: It is above zero where a is the better.
    lead: float
    paired_by: str
    clear: bool


def reversals_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """Rankings of two strategies that flip between equal steps, equal NFE and equal FLOPs, or between metrics.

    Holm's correction runs over all of a setting's pairs for one metric, whether they flip or not.
    """
    rows = []
    for setting, group in by_setting(cells):
        if not (levels := list(_tests_by_level(group, errors))):
            continue
        tests = pd.concat(levels, ignore_index=True)
        tests["clear"] = tests.groupby("metric")["p"].transform(holm) <= ALPHA
        tests = tests[tests["lead"].abs() > 0]
        leads = list(map(_Lead, *(tests[name].tolist() for name in _Lead._fields)))
        rows += [setting | row for flips in (_by_compute, _by_metric) for row in flips(leads)]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(_REVERSAL_COLUMNS))


def _tests_by_level(cells: pd.DataFrame, errors: ErrorsByDocument) -> Iterator[pd.DataFrame]:
    """Each has a row for each pair and metric."""
    names = ["unmask_temp", "budgeted", "amount", "level", "unit"]
    metrics = [metric for metric in judged_metrics(cells) if higher_is_better(metric) is not None]
    for key, level in without_missed(by_level(cells)).groupby(names):
        if len(sides := by_seed(level)) < 2 or not metrics:
            continue
        flops = {name: mean_flops(side) for name, side in sides.items()}
        stuck = {name for name, side in sides.items() if SATURATED in list(side.get("status", []))}
        pairs = pd.DataFrame(
            [
                (a, b, [name for name in (a, b) if name in stuck], math.sqrt(flops[a] * flops[b]))
                for a, b in combinations(sides, 2)
            ],
            columns=["a", "b", "saturated", "flops"],
        )
        tests = all_paired(list(sides.values()), metrics, errors).rename(columns={"unit": "paired_by"})
        tests["lead"] = tests["gap"] * tests["metric"].map({m: 1 if higher_is_better(m) else -1 for m in metrics})
        yield tests.join(pairs, on="pair").assign(**dict(zip(names, key, strict=True)))


def _grouped(leads: list[_Lead], *fields: str) -> Iterator[list[_Lead]]:
    """Those that agree in the fields, wherever each of the two strategies leads in one of them."""
    groups, key = defaultdict(list), attrgetter(*fields)
    for lead in leads:
        groups[key(lead)].append(lead)
    return (same for same in groups.values() if len({each.lead > 0 for each in same}) > 1)


def _by_compute(leads: list[_Lead]) -> Iterator[dict[str, Any]]:
    """Each budget of passes is set against the nearest step count, and each of FLOPs against the nearest in cost."""
    for same in _grouped(leads, "unmask_temp", "a", "b", "metric"):
        for one, other in combinations(_UNIT_NAMES, 2):
            size = attrgetter("flops" if other == "flops" else "amount")
            candidates = [lead for lead in same if lead.unit == one]
            for budgeted in (lead for lead in same if candidates and lead.unit == other):
                distances = [abs(size(lead) - size(budgeted)) for lead in candidates]
                distances = [math.inf if math.isnan(distance) else distance for distance in distances]
                both = [candidates[distances.index(min(distances))], budgeted]
                if (both[0].lead > 0) != (budgeted.lead > 0):
                    labels = [f"{lead.metric} at {lead.level}" for lead in both]
                    yield _flip(f"{_UNIT_NAMES[one]} and {_UNIT_NAMES[other]}", both, labels)


def _by_metric(leads: list[_Lead]) -> Iterator[dict[str, Any]]:
    for same in _grouped(leads, "unmask_temp", "level", "a", "b"):
        yield _flip(f"metrics at {same[0].level}", same, [lead.metric for lead in same])


def _flip(between: str, leads: list[_Lead], labels: list[str]) -> dict[str, Any]:
    """A row of the table."""
    listed: dict[bool, list[str]] = {True: [], False: []}
    for label, each in zip(labels, leads, strict=True):
        listed[each.lead > 0].append(f"{label} by {abs(each.lead):.3g}{'*' if each.clear else ''}")
    stuck = (name for lead in leads for name in lead.saturated)
    notes = join_notes(*(f"{name} is saturated, and spends less than the budget" for name in stuck))
    supported = len({each.lead > 0 for each in leads if each.clear}) > 1
    first, paired_by = leads[0], ", ".join(dict.fromkeys(lead.paired_by for lead in leads))
    values = between, first.unmask_temp, first.a, first.b, *map(", ".join, listed.values()), supported, notes, paired_by
    return dict(zip(_REVERSAL_COLUMNS, values, strict=True))
