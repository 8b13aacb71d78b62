"""A table for each downstream task: every strategy at every step count and budget, against the baseline."""

import math
from collections.abc import Sequence
from typing import Any, cast

import pandas as pd

from care_eval.analysis.budgets import by_level, mean_flops, unequal_nfe_note, unequal_work
from care_eval.analysis.cells import join_notes
from care_eval.analysis.groups import ITEMS, by_seed, by_setting, is_tuned, item_means
from care_eval.analysis.judging import JUDGED_COLUMNS, judged
from care_eval.analysis.matched import baseline_of, gap_within_budget, with_verdicts
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.study.declarations.metric import own_metrics
from care_eval.study.tasks import TASKS


def downstream_table(task: str, cells: pd.DataFrame) -> pd.DataFrame:
    """`score_se` is over items, after averaging over seeds. The gap is the baseline minus the strategy."""
    return _table(cells[cells["task"] == task], cast(AnswerTask, TASKS[task]).further)


def own_tasks_table(cells: pd.DataFrame) -> pd.DataFrame:
    """Of the tasks of plug-ins and of lm-eval, with every further score that they give."""
    further = [name for name in cells if name.startswith(("score_", "loss_"))]
    return _table(cells[cells["task"].str.contains(":")], further)


def _table(cells: pd.DataFrame, further: Sequence[str]) -> pd.DataFrame:
    rows, further = [], [*further, "cut_off", *own_metrics(cells)]
    for setting, group in by_setting(by_level(cells)):
        for (*_, budgeted, _), level in group.groupby([*["unmask_temp"] * (not is_tuned(cells)), "budgeted", "amount"]):
            sides = by_seed(level)
            for strategy, side in sides.items():
                names = {name: side[name].iloc[0] for name in ("unmask_temp", "level")} | {"strategy": strategy}
                gap = gap_within_budget if budgeted else _gap_at_equal_steps
                rows.append(setting | names | _scores(side, further) | gap(baseline_of(sides), side, "score"))
    return with_verdicts(pd.DataFrame(rows).assign(metric="score")).drop(columns="metric")


def _scores(side: pd.DataFrame, further: Sequence[str]) -> dict[str, Any]:
    items = pd.Series(item_means(side[ITEMS]))
    row = {"steps": side["steps"].mean(), "nfe": side["nfe"].mean(), "flops": mean_flops(side), "seeds": len(side)}
    row |= {"status": side.iloc[0].get("status"), "score": items.mean(), "score_se": items.sem()}
    return row | {name: side[name].mean() for name in further if name in side and side[name].notna().any()}


def _gap_at_equal_steps(baseline: pd.DataFrame | None, side: pd.DataFrame, metric: str) -> dict[str, Any]:
    if baseline is None or side is baseline:
        return dict.fromkeys(JUDGED_COLUMNS, math.nan) | {"notes": ""}
    test = judged(baseline, side, metric, None)[1]
    unequal = unequal_nfe_note(baseline["nfe"].mean(), side["nfe"].mean())
    return {name: test[name] for name in JUDGED_COLUMNS} | {
        "notes": join_notes(unequal, *unequal_work(baseline, side), test["notes"])
    }
