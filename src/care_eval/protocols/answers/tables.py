"""The scores of tasks with answers: against the baseline, and beside those that a recipe's authors published."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from care_eval.analysis.arms import contests
from care_eval.analysis.budgets import by_level
from care_eval.analysis.contrasts import gap_to_baseline, with_verdicts
from care_eval.analysis.groups import by_setting, join_notes
from care_eval.analysis.means import estimate, mean_and_error
from care_eval.analysis.paired import BY_SEED
from care_eval.planning.record import StudyRecord
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.study.declarations.axis import optional_levels
from care_eval.study.declarations.metric import own_metrics
from care_eval.study.recipes import Recipe, recipes
from care_eval.study.strategies import parse_strategy
from care_eval.study.tasks import TASKS


def downstream_table(task: str, cells: pd.DataFrame) -> pd.DataFrame:
    """`score_se` is over items, after averaging over seeds. The gap is the baseline minus the strategy."""
    return _table(cells[cells["task"] == task], cast(AnswerTask, TASKS[task]).further)


def own_tasks_table(cells: pd.DataFrame) -> pd.DataFrame:
    """The tasks of plug-ins and of lm-eval share one table, with every further score that they give."""
    further = [name for name in cells if name.startswith(("score_", "loss_"))]
    return _table(cells[cells["task"].str.contains(":")], further)


def _table(cells: pd.DataFrame, further: Sequence[str]) -> pd.DataFrame:
    rows, further = [], [*further, "cut_off", *own_metrics(cells)]
    for setting, group in by_setting(by_level(cells)):
        for arm, baseline in contests(group):
            row = setting | arm.described("level") | mean_and_error(arm.rows, ["score"], BY_SEED)
            row |= {name: arm.mean(name) for name in further if pd.notna(arm.mean(name))}
            rows.append(row | gap_to_baseline(arm, baseline, "score", BY_SEED))
    return with_verdicts(pd.DataFrame(rows).assign(metric="score")).drop(columns="metric")


def recipes_table(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    rows = []
    for name, setup, strategy in study.recipes:
        for setting, group in by_setting(cells[(cells["setup"] == setup) & (cells["strategy"] == strategy)]):
            for (steps, unmask_temp), seeds in group.groupby(["steps", "unmask_temp"]):
                row = setting | {"recipe": name, "strategy": strategy, "steps": steps, "unmask_temp": unmask_temp}
                row |= {"nfe": seeds["nfe"].mean(), "seeds": len(seeds)}
                score, se, *_ = estimate(seeds, "score", BY_SEED)
                # Wilson's, which does not shrink to a point where every answer is wrong.
                low, high = proportion_confint(score * setting["n"], setting["n"], method="wilson")
                row |= {"score": score, "score_se": se, "score_low": low, "score_high": high}
                rows.append(row | _beside(row, recipes()[name][setting["task"]]))
    return pd.DataFrame(rows)


def _beside(row: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    scores = {parse_strategy(name).canonical().text: score for name, score in recipe.scores.items()}
    published = scores.get(row["strategy"])
    if published is None:
        unpublished = {"published": math.nan, "source": "", "gap_to_published": math.nan, "met": None}
        return unpublished | {"notes": "no published score for this strategy"}
    departures, gap = ", ".join(_departures(row, recipe)), row["score"] - published
    # The published score is the claim, so its error is the one to expect of these many items.
    is_met = abs(gap) <= 2 * math.sqrt(published * (1 - published) / row["n"])
    verdict = "yes" if is_met else "no"
    met = None if departures else verdict
    notes = join_notes(*_caveats(row, recipe, departures))
    return {"published": published, "source": recipe.source, "gap_to_published": gap, "met": met, "notes": notes}


def _caveats(row: Mapping[str, Any], recipe: Recipe, departures: str) -> Iterator[str]:
    if departures:
        yield f"not the recipe's {departures}, so the scores do not compare"
    if row["corpus"] != TASKS[recipe.task].source:
        yield "local data is taken for the task's own"
    if recipe.task == "math500":
        yield "the published score is of all 5,000 MATH problems, by an unnamed grader"
    if recipe.is_assumed:
        yield "the authors give no script for this task, so its prompt is assumed"


def _departures(row: Mapping[str, Any], recipe: Recipe) -> Iterator[str]:
    asked = {name: getattr(recipe, name) for name in ("model", "template", "generate_tokens", "token_temp")}
    asked |= {"steps": recipe.generate_tokens, "unmask_temp": 0}
    yield from (name for name, value in asked.items() if row[name] != value)
    if row["n"] != recipe.samples:
        yield "samples"
    yield from optional_levels(row)
