"""A study's ANOVA, grid by grid, since a study as a whole need not be fully crossed."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from care_eval.analysis.anova import anova_table
from care_eval.analysis.budgets import by_budget
from care_eval.analysis.cells import join_notes
from care_eval.analysis.groups import explained_metrics, judged_metrics
from care_eval.analysis.unmet import unmet_budgets
from care_eval.planning.grids import FactorialGrid
from care_eval.planning.record import StudyRecord
from care_eval.study.declarations.axis import OPTIONAL, optional_in
from care_eval.study.declarations.metric import metric_named

_SHARED = "only the budgets that all of its strategies can meet"


def anova_by_grid(cells: pd.DataFrame, grids: Iterable[FactorialGrid]) -> pd.DataFrame:
    """The metrics of texts come first."""
    tables: list[pd.DataFrame] = []
    further: list[pd.DataFrame] = []
    budgeted, unmet = by_budget(cells), unmet_budgets(cells)
    for grid in grids:
        if grid.budgeted and budgeted.empty:
            continue
        levels: dict[str, Any] = {"setup": grid.setups, "strategy": grid.strategies, "seed": grid.seeds}
        levels |= grid.model_dump(include={"steps", "unmask_temp", "token_temp"})
        levels |= {name: grid.optional.get(name, [OPTIONAL[name]]) for name in optional_in(cells)}
        rows = budgeted.assign(steps=budgeted["budget"]) if grid.budgeted else cells
        within = rows[rows[list(levels)].isin(levels).all(axis=1)]
        if grid.budgeted:
            within = _at_shared_budgets(within, unmet)
        for metric in explained_metrics(within):
            judged = within.groupby("setup", sort=False).filter(lambda group, m=metric: m in judged_metrics(group))
            table = anova_table(judged, metric, grid.budgeted).assign(grid=grid.name)
            if grid.budgeted and len(table) and unmet["budget"].isin(grid.steps).any():
                table["notes"] = [join_notes(notes, _SHARED) for notes in table["notes"]]
            (tables if metric_named(metric).of == "texts" else further).append(table)
    return pd.concat(tables + further or [pd.DataFrame()], ignore_index=True)


def _at_shared_budgets(rows: pd.DataFrame, unmet: pd.DataFrame) -> pd.DataFrame:
    """Without the budgets that one of the rows' strategies cannot meet, since an ANOVA needs every combination."""
    holes = unmet.merge(rows[["setup", "strategy"]].drop_duplicates())
    own, left_out = (pd.MultiIndex.from_frame(each[["setup", "budget"]]) for each in (rows, holes))
    return rows[~own.isin(left_out)]


def study_anova(cells: pd.DataFrame, study: StudyRecord) -> pd.DataFrame:
    return anova_by_grid(cells, study.factorials)
