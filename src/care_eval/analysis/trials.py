"""Which of a method's trials is its best, and how many it had."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from care_eval.analysis.arms import LEVEL
from care_eval.analysis.budgets import MISSED, by_level, found_dial
from care_eval.analysis.groups import (
    TUNED_AXIS,
    by_setting,
    higher_is_better,
    is_text,
    methods_of,
    smallest_gap,
    temperatures_in,
)
from care_eval.analysis.unspent import unmet_budgets
from care_eval.planning.record import StudyRecord
from care_eval.planning.tuning import SHORTFALL
from care_eval.study.declarations.metric import Metric, metrics_of
from care_eval.study.limit import UNMET


def judge_trials(cells: pd.DataFrame, metric: str | None) -> pd.DataFrame:
    """A row per candidate and level, with its `value` over the seeds, and whether it is `chosen`."""
    parts, levels = [], by_level(cells)
    if len(unmet := unmet_budgets(cells).sort_values("least", kind="stable")):
        levels = pd.concat([levels, unmet], ignore_index=True)
    if levels.groupby("setup")["token_temp"].nunique().max() > 1:
        levels[TUNED_AXIS] = "token_temp"
    for setting, group in by_setting(levels):
        aim = metric or (SHORTFALL if is_text(setting["task"]) else "score")
        for _, contest in _tried(group, aim).groupby([*LEVEL, "level", "method"]):
            parts.append(pd.DataFrame(setting, contest.index).join(_marked(contest, aim)))
    return pd.concat(parts, ignore_index=True)


def _tried(levels: pd.DataFrame, aim: str) -> pd.DataFrame:
    """One setting's candidates, with their means over the seeds."""
    rows = levels.assign(method=methods_of(levels), status=levels.get("status", "")).sort_values("seed", kind="stable")
    candidates = rows.groupby([*LEVEL, "level", "method", "strategy", *temperatures_in(rows)], sort=False)
    tried = candidates.agg(steps=("steps", "mean"), nfe=("nfe", "mean"), status=("status", "first"))
    tried = tried.assign(seeds=candidates["nfe"].count(), texts=candidates["samples_hash"].agg(tuple))
    if "dial" in rows:
        tried["dial"] = [found_dial(seeds).get("dial") for _, seeds in candidates]
    if aim != SHORTFALL:
        return tried.assign(value=candidates[aim].mean(skipna=False)).reset_index()
    metrics = [
        each for each in metrics_of("texts") if each.verdicts and each.higher is not None and each.column in rows
    ]
    means = candidates[[metric.column for metric in metrics]].mean(skipna=False)
    return tried.join(means).assign(value=_shortfall(means, metrics, rows)).reset_index()


def _shortfall(means: pd.DataFrame, metrics: Sequence[Metric], cells: pd.DataFrame) -> pd.Series:
    """How far each row's worst metric lies behind the references of `cells`, in smallest gaps that matter.

    Passing the references in one metric makes up for nothing in another. So a collapse, whose perplexity is the
    lowest, is judged by its variety, and a text that only MAUVE likes by its perplexity.
    """
    behind: dict[str, Any] = {}
    for metric in metrics:
        values = means[metric.column]
        human = cells.reindex(columns=[metric.human_column])[metric.human_column].mean()
        # A corpus of bare prompts has no references, and the middling trial stands in.
        goal = values.median() if pd.isna(human) else human
        smallest = smallest_gap(metric.column, (values + goal) / 2)
        gap = goal - values if metric.higher else values - goal
        behind[metric.column] = (gap / smallest).mask(gap == 0, 0)
    # A metric that no trial has is left out, but a trial that alone lacks one cannot win.
    return pd.DataFrame(behind).dropna(axis="columns", how="all").max(axis=1, skipna=False)


def _marked(contest: pd.DataFrame, aim: str) -> pd.DataFrame:
    """One method's trials at one level. A setting without effect leaves the texts as they were, and is no new trial."""
    met = contest["status"] != UNMET
    repeats = met & contest.duplicated(["texts", "status"])
    marked = contest.drop(columns="texts").assign(metric=aim, trials=int((met & ~repeats).sum()) or 1)
    marked = marked.assign(chosen=contest.index == _best(contest, aim), notes="")
    marked.loc[repeats, "notes"] = "not counted: its texts are those of an earlier trial"
    if not met.any():
        marked["notes"] = "no setting can meet the budget, so the cheapest stands for the method"
    elif contest["value"].isna().all():
        marked["notes"] = f"no trial has a {aim}, so the first was taken"
    return marked


def _best(contest: pd.DataFrame, aim: str) -> int:
    """A trial that missed its budget wins only if all did. Of equals, the first wins."""
    valued = contest.dropna(subset="value")
    if valued.empty:
        return int(contest.index[0])
    within = valued[valued["status"] != MISSED]
    values = (within if len(within) else valued)["value"]
    return int(values.idxmax() if higher_is_better(aim) else values.idxmin())


def tuning_table(study: StudyRecord) -> pd.DataFrame:
    """`settings` has each candidate's as JSON, defaults included."""
    table = pd.DataFrame(study.trials)
    return table.assign(settings=table["settings"].map(json.dumps))


def with_trials(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    """In a tuned study, each cell says how many candidates its method had, and whether token_temp was among them."""
    if not study.trials:
        return cells
    trials = tuning_table(study)
    counts = trials.groupby(["model", "task", "method"])["trials"].max()
    methods = pd.MultiIndex.from_arrays([cells["model"], cells["task"], methods_of(cells)])
    cells = cells.assign(trials=counts.reindex(methods).to_numpy())
    return cells.assign(**{TUNED_AXIS: trials[TUNED_AXIS].iloc[0]}) if TUNED_AXIS in trials else cells
