"""A study's ANOVA, grid by grid, since a study as a whole need not be fully crossed."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from care_eval.analysis.anova import anova_table
from care_eval.analysis.budgets import by_budget
from care_eval.analysis.groups import explained_metrics, judged_metrics
from care_eval.study.declarations.axis import OPTIONAL, optional_in
from care_eval.study.declarations.metric import metric_named
from care_eval.study.planning.grids import FactorialGrid
from care_eval.study.planning.record import StudyRecord


def anova_by_grid(cells: pd.DataFrame, grids: Iterable[FactorialGrid]) -> pd.DataFrame:
    """The metrics of texts come first."""
    tables: list[pd.DataFrame] = []
    further: list[pd.DataFrame] = []
    budgeted = by_budget(cells)
    for grid in grids:
        levels: dict[str, Any] = {"setup": grid.setups, "strategy": grid.strategies, "seed": grid.seeds}
        levels |= grid.model_dump(include={"steps", "unmask_temp", "token_temp"})
        levels |= {name: grid.optional.get(name, [OPTIONAL[name]]) for name in optional_in(cells)}
        rows = budgeted.assign(steps=budgeted["budget"]) if grid.budgeted else cells
        within = rows[rows[list(levels)].isin(levels).all(axis=1)]
        for metric in explained_metrics(within):
            judged = within.groupby("setup", sort=False).filter(lambda group, m=metric: m in judged_metrics(group))
            table = anova_table(judged, metric, grid.budgeted).assign(grid=grid.name)
            (tables if metric_named(metric).of == "texts" else further).append(table)
    return pd.concat(tables + further, ignore_index=True)


def study_anova(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    return anova_by_grid(cells, study.factorials)
