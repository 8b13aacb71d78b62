"""Rankings that flip between ways to count compute, or between metrics."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.arms import Arm
from care_eval.analysis.budgets import SATURATED, by_level, without_missed
from care_eval.analysis.groups import (
    by_seed,
    by_setting,
    higher_is_better,
    is_per_item,
    item_means,
    items_of,
    join_notes,
    judged_metrics,
)
from care_eval.analysis.paired import NO_SPREAD, ErrorsByDocument, paired
from care_eval.analysis.verdicts import holm
from care_eval.study.bounds import ALPHA

_REVERSAL_COLUMNS = ("between", "unmask_temp", "a", "b", "a_leads", "b_leads", "supported", "notes", "unit")
_UNIT_NAMES = {"steps": "steps", "nfe": "NFE", "flops": "FLOPs"}
# How one pair stands at one level in one metric: a row of `_tests_by_level`, with whether it is `clear`.
_Lead = Any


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
        leads = list(tests[tests["lead"].abs() > 0].itertuples(index=False))
        rows += [setting | row for flips in (_by_compute, _by_metric) for row in flips(leads)]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(_REVERSAL_COLUMNS))


def _tests_by_level(cells: pd.DataFrame, errors: ErrorsByDocument) -> Iterator[pd.DataFrame]:
    """Each has a row for each pair and metric. The `lead` is above zero where `a` is the better."""
    names = ["unmask_temp", "budgeted", "amount", "level", "unit"]
    metrics = [metric for metric in judged_metrics(cells) if higher_is_better(metric) is not None]
    for key, level in without_missed(by_level(cells)).groupby(names):
        if len(sides := by_seed(level)) < 2 or not metrics:
            continue
        rows = []
        for a, b in combinations(map(Arm, sides.values()), 2):
            stuck = [arm.strategy for arm in (a, b) if arm["status"] == SATURATED]
            rows.append({"a": a.strategy, "b": b.strategy, "saturated": stuck, "flops": math.sqrt(a.flops * b.flops)})
        tests = all_paired(list(sides.values()), metrics, errors).rename(columns={"unit": "paired_by"})
        tests["lead"] = tests["gap"] * tests["metric"].map({m: 1 if higher_is_better(m) else -1 for m in metrics})
        yield tests.join(pd.DataFrame(rows), on="pair").assign(**dict(zip(names, key, strict=True)))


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


def all_paired(sides: Sequence[pd.DataFrame], metrics: Sequence[str], errors: ErrorsByDocument) -> pd.DataFrame:
    """The `gap`, `p` and `unit` that `paired` gives, for each `pair`, in the order of `combinations`, and `metric`."""
    first, second = np.triu_indices(len(sides), 1)
    by_document, tables = np.array(errors.may_know(sides)), []
    seeds = pd.concat(sides, keys=range(len(sides)))[list(metrics)].astype(float).unstack()
    for metric in metrics:
        values, unit, one_by_one = seeds[metric].reindex(range(len(sides))).to_numpy(), "seed", by_document
        if any(is_per_item(side, metric) for side in sides):
            # Items are averaged over the seeds that both have, so only sides with all seeds have one set of means.
            whole = ~np.isnan(values).any(axis=1) & [is_per_item(side, metric) for side in sides]
            values, unit = _item_means(sides, whole, metric), "item"
            whole = ~np.isnan(values).any(axis=1)
            one_by_one = by_document | ~(whole[first] & whole[second])
        gaps, p_values = _t_tests(values[first] - values[second])
        units = [unit] * len(first)
        for pair in np.flatnonzero(one_by_one):
            test = paired(sides[first[pair]], sides[second[pair]], metric, errors)
            gaps[pair], p_values[pair], units[pair] = test["gap"], test["p"], test["unit"]
        columns = {"pair": range(len(first)), "metric": metric, "gap": gaps, "p": p_values, "unit": units}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).sort_values("pair", kind="stable", ignore_index=True)


def _item_means(sides: Sequence[pd.DataFrame], whole: np.ndarray, metric: str) -> np.ndarray:
    """(sides, items), with NaN for the sides that are not `whole`."""
    means = {place: item_means(sides[place][items_of(metric)]) for place in np.flatnonzero(whole).tolist()}
    values = np.full((len(sides), max(map(len, means.values()), default=1)), np.nan)
    for place, own in means.items():
        values[place] = own
    return values


def _t_tests(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean and two-sided p value, without its NaN."""
    counts = (~np.isnan(differences)).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.nansum(differences, axis=1) / counts
        errors = np.sqrt(np.nansum((differences - gaps[:, None]) ** 2, axis=1) / (counts - 1) / counts)
        p_values = 2 * special.stdtr(counts - 1, -np.abs(gaps / errors))
    return gaps, np.where(errors > NO_SPREAD * np.abs(gaps), p_values, np.nan)
