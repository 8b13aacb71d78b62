"""The strategies that lead in a metric: the best, and those that no test tells from it."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import MISSED, SATURATED, UNMET, by_level, mean_flops, unmet_budgets
from care_eval.analysis.groups import (
    by_seed,
    by_setting,
    higher_is_better,
    is_tuned,
    join_notes,
    judged_metrics,
    setting_columns,
)
from care_eval.analysis.paired import Spreads, holm, paired
from care_eval.planning.record import StudyRecord
from care_eval.store.format1 import stored_budget
from care_eval.study.bounds import ALPHA
from care_eval.study.strategies import parse_strategy


def leaders(table: pd.DataFrame, cells: pd.DataFrame, spreads: Spreads | None) -> pd.DataFrame:
    """For a table of means, a column of booleans for each metric. Rows compete at one compute and temperature."""
    amount = next((name for name in ("level", "budget", "steps") if name in table), None)
    if amount is None or "strategy" not in table or "seed" in table or table.empty:
        return pd.DataFrame(index=table.index)
    metrics = [name for name in judged_metrics(cells) if name in table and higher_is_better(name) is not None]
    if not metrics:
        return pd.DataFrame(index=table.index)
    levels, marks = by_level(cells), pd.DataFrame(False, table.index, metrics)
    levels = levels[levels["status"] != MISSED] if "status" in levels else levels
    keys = [
        name for name in (*setting_columns(table), *["unmask_temp"] * (not is_tuned(cells)), amount) if name in table
    ]
    contests = dict(
        list(levels.drop_duplicates([*keys, "strategy", "seed"]).astype({amount: table[amount].dtype}).groupby(keys))
    )
    for key, rows in table.groupby(keys):
        sides = by_seed(contests[key]) if key in contests else {}
        for metric in metrics:
            own = (
                rows[rows["strategy"].isin(sides)]
                .dropna(subset=metric)
                .sort_values(metric, ascending=not higher_is_better(metric))
            )
            if len(own) > 1:
                marks.loc[own.index, metric] = list(_untold([sides[name] for name in own["strategy"]], metric, spreads))
    return marks


def _untold(ranked: Sequence[pd.DataFrame], metric: str, spreads: Spreads | None) -> Iterator[bool]:
    """Under Holm's correction. A pair that cannot be tested is not told apart."""
    yield True
    corrected = holm(
        pd.Series([paired(ranked[0], other, metric, spreads)[1]["p"] for other in ranked[1:]], dtype=float)
    )
    yield from (not p <= ALPHA for p in corrected)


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


_LEVEL = ["budgeted", "amount", "level"]


def judge_trials(cells: pd.DataFrame, metric: str | None) -> pd.DataFrame:
    """A row per candidate and level, with its mean `value` over the seeds, and whether it is `chosen`."""
    parts, levels = [], by_level(cells)
    if len(unmet := unmet_budgets(cells).sort_values("least", kind="stable")):
        unmet = unmet.assign(
            budgeted=True, amount=unmet["budget"], level=unmet["budget"].map(lambda amount: str(stored_budget(amount)))
        )
        levels = pd.concat([levels, unmet], ignore_index=True)
    for setting, group in by_setting(levels):
        own = metric or judged_metrics(group)[0]
        rows = group.assign(
            method=group["strategy"].map(lambda text: parse_strategy(text).method),
            status=group.get("status", ""),
            value=group[own],
        )
        candidates = rows.groupby([*_LEVEL, "method", "strategy", "unmask_temp"], sort=False)
        tried = candidates.agg(steps=("steps", "mean"), nfe=("nfe", "mean"), status=("status", "first"))
        tried = tried.assign(
            seeds=candidates["nfe"].count(), value=candidates["value"].mean(skipna=False)
        ).reset_index()
        for _, contest in tried.groupby([*_LEVEL, "method"]):
            met = int((contest["status"] != UNMET).sum())
            marked = contest.assign(metric=own, trials=met or 1, chosen=contest.index == _best(contest, own), notes="")
            if not met:
                marked["notes"] = "no setting can meet the budget, so the cheapest stands for the method"
            elif contest["value"].isna().all():
                marked["notes"] = f"no trial has a {own}, so the first was taken"
            parts.append(pd.DataFrame(setting, marked.index).join(marked))
    return pd.concat(parts, ignore_index=True)


def _best(contest: pd.DataFrame, metric: str) -> int:
    """One that missed its budget wins only if all did. Of equals, the first."""
    valued = contest.dropna(subset="value")
    if valued.empty:
        return int(contest.index[0])
    within = valued[valued["status"] != MISSED]
    values = (within if len(within) else valued)["value"]
    return int(values.idxmax() if higher_is_better(metric) else values.idxmin())


def tuning_table(study: StudyRecord) -> pd.DataFrame:
    """`settings` has each candidate's as JSON, defaults included."""
    table = pd.DataFrame(study.trials)
    return table.assign(settings=table["settings"].map(json.dumps))


def with_trials(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    """In a tuned study, each cell says how many candidates its method had."""
    if not study.trials:
        return cells
    counts = tuning_table(study).groupby(["model", "task", "method"])["trials"].max()
    methods = pd.MultiIndex.from_arrays(
        [cells["model"], cells["task"], cells["strategy"].map(lambda text: parse_strategy(text).method)]
    )
    return cells.assign(trials=counts.reindex(methods).to_numpy())
