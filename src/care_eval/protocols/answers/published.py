"""The scores of a recipe's cells, beside those that its authors published."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from care_eval.analysis.cells import join_notes
from care_eval.analysis.groups import by_setting
from care_eval.analysis.paired import mean_with_interval
from care_eval.planning.record import StudyRecord
from care_eval.study.declarations.axis import optional_levels
from care_eval.study.recipes import Recipe, recipes
from care_eval.study.strategies import canonical_strategy
from care_eval.study.tasks import TASKS


def recipes_table(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    rows = []
    for name, setup, strategy in study.recipes:
        for setting, group in by_setting(cells[(cells["setup"] == setup) & (cells["strategy"] == strategy)]):
            for (steps, unmask_temp), seeds in group.groupby(["steps", "unmask_temp"]):
                row = setting | {"recipe": name, "strategy": strategy, "steps": steps, "unmask_temp": unmask_temp}
                row |= {"nfe": seeds["nfe"].mean(), "seeds": len(seeds)}
                score, se, *_ = mean_with_interval(seeds, "score")
                # Wilson's, which does not shrink to a point where every answer is wrong.
                low, high = proportion_confint(score * setting["n"], setting["n"], method="wilson")
                row |= {"score": score, "score_se": se, "score_low": low, "score_high": high}
                rows.append(row | _beside(row, recipes()[name][setting["task"]]))
    return pd.DataFrame(rows)


def _beside(row: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    published = {canonical_strategy(name): score for name, score in recipe.scores.items()}.get(row["strategy"])
    if published is None:
        unpublished = {"published": math.nan, "source": "", "gap_to_published": math.nan, "met": None}
        return unpublished | {"notes": "no published score for this strategy"}
    departures, gap = ", ".join(_departures(row, recipe)), row["score"] - published
    # The published score is the claim, so its error is the one to expect of these many items.
    is_met = abs(gap) <= 2 * math.sqrt(published * (1 - published) / row["n"])
    notes = join_notes(
        f"not the recipe's {departures}, so the scores do not compare" * bool(departures),
        "local data is taken for the task's own" * (row["corpus"] != TASKS[recipe.task].source),
        "the published score is of all 5,000 MATH problems, by an unnamed grader" * (recipe.task == "math500"),
        "the authors give no script for this task, so its prompt is assumed" * recipe.is_assumed,
    )
    met = None if departures else "yes" if is_met else "no"
    return {"published": published, "source": recipe.source, "gap_to_published": gap, "met": met, "notes": notes}


def _departures(row: Mapping[str, Any], recipe: Recipe) -> Iterator[str]:
    asked = {name: getattr(recipe, name) for name in ("model", "template", "generate_tokens", "token_temp")}
    asked |= {"steps": recipe.generate_tokens, "unmask_temp": 0}
    yield from (name for name, value in asked.items() if row[name] != value)
    yield from ["samples"] * (row["n"] != recipe.samples)
    yield from optional_levels(row)
