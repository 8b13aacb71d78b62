"""What a paper leads with: each method's score and cost at equal compute, and the values that it may set in bold."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd

from care_eval.analysis.arms import Arm, Pair, contests
from care_eval.analysis.budgets import MISSED, by_level, with_mean_steps, without_missed
from care_eval.analysis.comparison import deciding_tests
from care_eval.analysis.conclusions import BETTER, WORSE, deciding_metrics, lead_of, word_for
from care_eval.analysis.groups import (
    SETTING_AXES,
    averaged_metrics,
    by_setting,
    held_equal,
    human_row,
    is_per_item,
    is_text,
    is_tuned,
    item_means,
    items_of,
    methods_of,
    setting_columns,
    smallest_gap,
)
from care_eval.analysis.means import mean_and_error
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.terms import terms_of
from care_eval.analysis.unspent import unmet_budgets
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import UNMET

#: The task of the rows that average a model's benchmarks.
MEAN = "mean over tasks"


def main_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row for each strategy and level, for each setting's human reference, and for each mean over tasks.

    The levels are the study's budgets, or its step counts if it has none.
    """
    rows, levels = list[dict[str, Any]](), by_level(cells)
    levels = levels[levels["budgeted"]] if levels["budgeted"].any() else levels
    for setting, group in by_setting(levels):
        metrics = averaged_metrics(group)
        for arm, baseline in contests(group):
            row = setting | arm.described("level") | {"budget": arm["amount"] if arm["budgeted"] else math.nan}
            rows.append(row | mean_and_error(arm.rows, metrics, errors) | {"baseline": baseline and baseline.strategy})
        rows += human_row(setting, group, metrics)
    table = pd.DataFrame(rows)
    if len(unmet := unmet_budgets(cells)):
        unmet = unmet.drop(columns=["least", "notes", "unit", "amount", "budgeted"])
        table = pd.concat([table, unmet], ignore_index=True)
    means = pd.DataFrame(_means_over_tasks(table, levels))
    return pd.concat([table, means], ignore_index=True) if len(means) else table


def _means_over_tasks(table: pd.DataFrame, levels: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Only accuracies on different items can be averaged, and only of a method that has all of its model's tasks."""
    accuracies = levels.groupby("setup").filter(_is_accuracy)
    axes = [name for name in SETTING_AXES if name in setting_columns(table)]
    for model, own in accuracies.groupby("model", sort=False):
        tasks = own.drop_duplicates("setup")
        if len(tasks) < 2 or tasks.duplicated(["task", "corpus"]).any():
            continue
        rows = table[table["setup"].isin(tasks["setup"]) & ~table["status"].isin([MISSED, UNMET])]
        # Tuning chooses a method's settings anew for each task.
        rows = rows.assign(strategy=methods_of(rows)) if is_tuned(levels) else rows
        keys = [*axes, *held_equal(levels), "level", "budget", "strategy"]
        for key, same in rows.groupby(keys, sort=False, dropna=False):
            if len(same) == len(tasks):
                error = math.sqrt((same["score_se"] ** 2).sum(skipna=False)) / len(same)
                row = {"model": model, "task": MEAN, **dict(zip(keys, key, strict=True))}
                yield row | same[["score", "nfe", "flops"]].mean(skipna=False).to_dict() | {"score_se": error}


def _is_accuracy(cells: pd.DataFrame) -> bool:
    if is_text(cells["task"].iloc[0]) or not is_per_item(cells, "score"):
        return False
    marks = item_means(cells[items_of("score")])
    return bool(marks.min() >= 0 and marks.max() <= 1)


def leaders(table: pd.DataFrame, cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """For a table of means, a column for each deciding metric that marks the values in bold.

    The best perplexity alone would reward a collapse. So a row needs the conclusion `better` against a rival at equal
    compute and temperature, and `worse` against none. A value is marked where no rival is significantly ahead.
    """
    compute = next((name for name in ("level", "budget", "steps") if name in table), None)
    marks = pd.DataFrame(index=table.index)
    if compute is None or "strategy" not in table or "seed" in table or table.empty:
        return marks
    shared = [name for name in (*setting_columns(table), *held_equal(cells)) if name in table]
    levels = without_missed(with_mean_steps(cells) if compute == "steps" else by_level(cells))
    if compute not in levels:
        # No budget could be met.
        return marks
    seeds = dict(list(levels.groupby([*shared, "strategy", compute])))
    for _, rows in table.groupby(shared):
        keys = zip(rows.index, rows[[*shared, "strategy", compute]].itertuples(index=False, name=None), strict=True)
        places = {Arm(seeds[key].set_index("seed")): place for place, key in keys if key in seeds}
        for arm, metric in _leading(list(places), errors):
            marks.loc[places[arm], metric] = True
    return marks.eq(True)[[metric for metric in marks if metric in table]]


def _leading(arms: list[Arm], errors: ErrorsByDocument) -> Iterator[tuple[Arm, str]]:
    pairs = [pair for a, b in combinations(arms, 2) if (pair := Pair({}, a, b)).equal_compute]
    better, worse, behind = set[Arm](), set[Arm](), set[tuple[Arm, str]]()
    for pair, tests in zip(pairs, deciding_tests(pairs, errors), strict=True):
        if (word := word_for(tests, terms_of(pair))) in (BETTER, WORSE):
            better.add(pair.a if word == BETTER else pair.b)
            worse.add(pair.b if word == BETTER else pair.a)
        losers = {"loss": pair.a, "win": pair.b}
        behind |= {(losers[test["verdict"]], test["metric"]) for test in tests if test["verdict"] in losers}
    for arm in (arm for arm in arms if arm in better - worse):
        for metric in deciding_metrics(arm):
            declared = metric_named(metric)
            human = arm.mean(declared.human_column) if declared.human_is_goal else math.nan
            is_past_human = lead_of(metric, arm.mean(metric) - human) > smallest_gap(metric, human)
            if (arm, metric) not in behind and not is_past_human:
                yield arm, metric
