"""A table of scores, cut into the fully crossed parts that an ANOVA needs."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pydantic import ValidationError

from care_eval.analysis.budgets import MATCHED, by_budget, by_steps, equal_nfe
from care_eval.analysis.groups import anova_factors, by_setting, varied_axes
from care_eval.analysis.unspent import unspent_notes
from care_eval.errors import UserError
from care_eval.planning.grids import parts_of
from care_eval.store.files import read_table
from care_eval.study.config import Grid, Study
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.limit import UNITS, Unit
from care_eval.study.strategies import parse_strategy


class CrossedPart(NamedTuple):
    """The part of a table that gets one ANOVA. It should have every combination of its factors' levels."""

    #: They are rows of `by_budget`, with the budget as `steps`, if it is `budgeted`.
    cells: pd.DataFrame
    grid: str | None = None
    note: str = ""

    @property
    def budgeted(self) -> bool:
        return "unit" in self.cells

    @property
    def notes(self) -> list[str]:
        return [self.note, *(unspent_notes(self.cells) if self.budgeted and "nfe" in self.cells else ())]


def grids_of(path: Path) -> tuple[Grid, ...]:
    """The grids that a study's own Parquet table says it was made from."""
    if path.suffix == ".parquet":
        with suppress(UserError, ValidationError, KeyError):
            return Study.model_validate(read_table(path)[1]["settings"]).grids
    return ()


def crossed_parts(table: pd.DataFrame, grids: Sequence[Grid] = ()) -> Iterator[CrossedPart]:
    """A table from elsewhere is never cut down, since a cell that it lacks may be a slip."""
    for _, cells in by_setting(table, ignoring=varied_axes(table)):
        if "by_steps" not in cells:
            yield _as_a_whole(cells)
            continue
        budgeted = _at_budgets(cells)
        by_unit = {unit: budgeted[budgeted["unit"] == unit] for unit in UNITS}
        by_unit["steps"] = by_steps(cells)
        is_any_varied = any(map(_is_varied, by_unit.values()))
        for unit, rows in by_unit.items():
            if rows.empty:
                continue
            if declared := list(_declared(rows, unit, grids)):
                yield from declared
            elif _is_varied(rows) or not is_any_varied:
                yield _most_of(rows)


def _with_budgets(cells: pd.DataFrame, budgets: pd.Series) -> pd.DataFrame:
    """Gives each cell its one budget, as a study's cells table would list it."""
    lists = {"budgets": [[budget] for budget in budgets], "budget_strategies": [[name] for name in cells["strategy"]]}
    return _at_budgets(cells.assign(**lists))


def _at_budgets(cells: pd.DataFrame) -> pd.DataFrame:
    defaults = {"nfe": math.nan, "saturated_budgets": [[]] * len(cells)}
    lacking = {name: value for name, value in defaults.items() if name not in cells}
    rows = by_budget(cells.assign(**lacking))
    if "nfe" in lacking:
        del rows["nfe"]
    # A table that lacks what was spent is taken at its word.
    status = rows["status"].where(rows["unit"].isin(cells.columns), MATCHED)
    return rows.assign(status=status, steps=rows["budget"], by_steps=True)


def _is_varied(cells: pd.DataFrame) -> bool:
    return len(cells.drop_duplicates(anova_factors(cells))) > 1


def _is_crossed(cells: pd.DataFrame) -> bool:
    factors = anova_factors(cells)
    whole = len(cells.drop_duplicates(factors)) == math.prod(cells[factor].nunique() for factor in factors)
    return whole and not cells.duplicated([*factors, "seed"]).any()


def _as_a_whole(cells: pd.DataFrame) -> CrossedPart:
    if _is_crossed(cells):
        return CrossedPart(cells)
    if "budget" in cells and cells["budget"].notna().all():
        return CrossedPart(_with_budgets(cells, cells["budget"]))
    if "nfe" in cells and cells["nfe"].notna().all():
        levels: dict[float, int] = {}
        for nfe in sorted(cells["nfe"].unique(), reverse=True):
            levels[nfe] = next((level for level in levels.values() if equal_nfe(nfe, level)), round(nfe))
        budgeted = _with_budgets(cells, cells["nfe"].map(levels))
        if _is_crossed(budgeted):
            return CrossedPart(budgeted, note="budgets are read from nfe, where values within 5% or one pass are one")
    if cells["steps"].isna().any() or cells.duplicated([*anova_factors(cells), "seed"]).any():
        raise UserError("Some rows have a budget and others have none, or nfe does not match. Give every row a budget.")
    return CrossedPart(cells)


def _declared(cells: pd.DataFrame, unit: Unit, grids: Sequence[Grid]) -> Iterator[CrossedPart]:
    """The cells of each of a study's grids, where they are fully crossed."""
    first = cells.iloc[0]

    def spelling(text: str) -> Hashable:
        strategy = parse_strategy(text)
        with suppress(UserError):
            strategy = strategy.canonical()
        return (strategy.stored if unit == "steps" else strategy).spelling

    def has_model(grid: Grid) -> bool:
        names = {first["model"], str(first["model"]).partition("@")[0]}
        return any(names & {model, Path(model).name} for model in grid.models)

    for number, grid in enumerate(grids, start=1):
        if (
            first["task"] not in grid.tasks
            or first["generate_tokens"] != grid.generate_tokens
            or (any(map(has_model, grids)) and not has_model(grid))
        ):
            continue
        label, amounts = parts_of(grid, grid.name or str(number)).get(unit, ("", ()))
        levels = {"steps": amounts, "seed": grid.seeds, **grid.levels(first["task"])}
        named = cells["strategy"].map(spelling).isin(set(map(spelling, grid.strategies)))
        own = cells[named & cells.reindex(columns=list(levels)).fillna(OPTIONAL).isin(levels).all(axis=1)]
        if _is_varied(own) and _is_crossed(own):
            yield CrossedPart(own, label)


def _most_of(whole: pd.DataFrame) -> CrossedPart:
    """Drops the level with the most gaps until none is left. The scores have no say in it."""
    cells, factors = whole, anova_factors(whole)
    while not _is_crossed(present := cells.drop_duplicates(factors)):
        counts = {factor: present[factor].value_counts() for factor in factors if present[factor].nunique() > 1}
        shares = [(n * len(own), factor, level) for factor, own in counts.items() for level, n in own.items()]
        _, factor, level = min(shares)
        cells = cells[cells[factor] != level]
    if len(cells) == len(whole):
        return CrossedPart(whole)
    kept = ", ".join(f"{factor} {' '.join(map(str, cells[factor].unique()))}" for factor in factors)
    return CrossedPart(cells, note=f"of {len(whole)} rows, the {len(cells)} fully crossed ones: {kept}")
