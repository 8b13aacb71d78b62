"""The table that a paper leads with: each method's score and cost, at equal compute."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import LIMIT_COLUMNS, MISSED, by_level, found_dial, mean_flops, unmet_budgets
from care_eval.analysis.contrasts import baseline_of
from care_eval.analysis.groups import (
    SETTING_AXES,
    averaged_metrics,
    by_setting,
    contests,
    held_equal,
    human_row,
    is_per_item,
    is_text,
    is_tuned,
    item_means,
    items_of,
    methods_of,
    setting_columns,
    temperatures_in,
)
from care_eval.analysis.means import mean_and_error
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.study.limit import UNMET

#: The task of the rows that average a model's benchmarks.
MEAN = "mean over tasks"


def main_levels(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells `by_level`: those of the study's budgets, or of its step counts if it has none."""
    levels = by_level(cells)
    return levels[levels["budgeted"]] if levels["budgeted"].any() else levels


def main_table(cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row for each strategy and level, for each setting's human reference, and for each mean over tasks."""
    rows, levels, unmet = list[dict[str, Any]](), main_levels(cells), unmet_budgets(cells)
    for setting, group in by_setting(levels):
        metrics = averaged_metrics(group)
        for sides in contests(group, "budgeted", "amount"):
            baseline = baseline_of(sides)
            named = {"baseline": None if baseline is None else baseline["strategy"].iloc[0]}
            rows += [setting | _row(side) | mean_and_error(side, metrics, errors) | named for side in sides.values()]
        rows += human_row(setting, group, metrics)
    table = pd.DataFrame(rows)
    if len(unmet):
        dropped = ["least", "notes", *(name for name in LIMIT_COLUMNS if name != "level")]
        table = pd.concat([table, unmet.drop(columns=dropped)], ignore_index=True)
    means = pd.DataFrame(_means_over_tasks(table, levels))
    return pd.concat([table, means], ignore_index=True) if len(means) else table


def _row(side: pd.DataFrame) -> dict[str, Any]:
    first = side.iloc[0]
    row = {name: first[name] for name in ("strategy", *temperatures_in(side), "level")}
    row |= {"budget": first["amount"] if first["budgeted"] else math.nan, "status": first.get("status")}
    row |= {"steps": side["steps"].mean(), "nfe": side["nfe"].mean(), "flops": mean_flops(side), "seeds": len(side)}
    return row | found_dial(side)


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
