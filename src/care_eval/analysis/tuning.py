"""Each method's best setting at each level, from the cells of its trials."""

import json

import pandas as pd

from care_eval.analysis.budgets import MISSED, by_level
from care_eval.analysis.groups import by_setting, higher_is_better, judged_metrics
from care_eval.analysis.unmet import UNMET, unmet_budgets
from care_eval.planning.record import StudyRecord
from care_eval.store.format1 import stored_budget
from care_eval.study.strategies import parse_strategy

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
