"""The fully crossed parts of a table of scores, which may hold several grids, or budgets in the place of steps."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pydantic import ValidationError

from care_eval.analysis.budgets import MATCHED, by_budget, by_steps, equal_nfe, unspent_notes
from care_eval.analysis.groups import FACTORS, by_setting
from care_eval.errors import UserError
from care_eval.planning.grids import parts_of
from care_eval.store.files import read_table
from care_eval.store.format1 import stored_budget
from care_eval.study.config import Grid, Study
from care_eval.study.declarations.axis import OPTIONAL
from care_eval.study.strategies import parse_strategy


class Part(NamedTuple):
    #: With the budget as `steps`, if it is `budgeted`.
    cells: pd.DataFrame
    budgeted: bool
    grid: str | None = None
    note: str = ""

    @property
    def notes(self) -> list[str]:
        return [self.note, *(unspent_notes(self.cells) if self.budgeted and "nfe" in self.cells else ())]


def grids_of(path: Path) -> tuple[Grid, ...]:
    """Those that a study's own Parquet table says it was made from."""
    if path.suffix == ".parquet":
        with suppress(UserError, ValidationError, KeyError):
            return Study.model_validate(read_table(path)[1]["settings"]).grids
    return ()


def crossed_parts(table: pd.DataFrame, grids: Sequence[Grid] = ()) -> Iterator[Part]:
    """A table from elsewhere is never cut down, since a cell that it lacks may be a slip."""
    for _, cells in by_setting(table):
        if "by_steps" not in cells:
            yield _as_a_whole(cells)
            continue
        budgeted = _at_budgets(cells)
        by_unit = budgeted.groupby(budgeted["budget"].map(lambda amount: stored_budget(amount).unit == "flops"))
        portions = [Part(by_steps(cells), False), *(Part(same, True) for _, same in by_unit)]
        for portion in (portion for portion in portions if len(portion.cells)):
            declared = list(_declared(portion, grids))
            if declared or all(not _is_varied(other.cells) for other in portions) or _is_varied(portion.cells):
                yield from declared or [_most_of(portion)]


def _with_budgets(cells: pd.DataFrame, budgets: pd.Series) -> pd.DataFrame:
    """As a study's cells table lists them."""
    lists = {"budgets": [[budget] for budget in budgets], "budget_strategies": [[name] for name in cells["strategy"]]}
    return _at_budgets(cells.assign(**lists))


def _at_budgets(cells: pd.DataFrame) -> pd.DataFrame:
    defaults = {"nfe": float("nan"), "saturated_budgets": [[]] * len(cells)}
    rows = by_budget(cells.assign(**{name: value for name, value in defaults.items() if name not in cells}))
    # A table that lacks what was spent is taken at its word.
    status = rows["status"].where(
        rows["budget"].map(lambda amount: stored_budget(amount).unit).isin(cells.columns), MATCHED
    )
    return rows.drop(columns=["nfe"] * ("nfe" not in cells)).assign(status=status, steps=rows["budget"], by_steps=True)


def _is_varied(cells: pd.DataFrame) -> bool:
    return len(cells.drop_duplicates(list(FACTORS))) > 1


def _is_crossed(cells: pd.DataFrame) -> bool:
    whole = len(cells.drop_duplicates(list(FACTORS))) == prod(cells[factor].nunique() for factor in FACTORS)
    return whole and not cells.duplicated([*FACTORS, "seed"]).any()


def _as_a_whole(cells: pd.DataFrame) -> Part:
    if _is_crossed(cells):
        return Part(cells, False)
    if "budget" in cells and cells["budget"].notna().all():
        return Part(_with_budgets(cells, cells["budget"]), True)
    if "nfe" in cells and cells["nfe"].notna().all():
        levels: dict[float, int] = {}
        for nfe in sorted(cells["nfe"].unique(), reverse=True):
            levels[nfe] = next((level for level in levels.values() if equal_nfe(nfe, level)), round(nfe))
        budgeted = _with_budgets(cells, cells["nfe"].map(levels))
        if _is_crossed(budgeted):
            return Part(budgeted, True, note="budgets are read from nfe, where values within 5% or one pass are one")
    if cells["steps"].isna().any() or cells.duplicated([*FACTORS, "seed"]).any():
        raise UserError("Some rows have a budget and others have none, or nfe does not match. Give every row a budget.")
    return Part(cells, False)


def _declared(portion: Part, grids: Sequence[Grid]) -> Iterator[Part]:
    cells, first = portion.cells, portion.cells.iloc[0]
    unit = stored_budget(first["budget"]).unit if portion.budgeted else "steps"

    def spelling(strategy: str) -> Hashable:
        with suppress(UserError):
            strategy = parse_strategy(strategy).canonical().text
        return parse_strategy(strategy if portion.budgeted else parse_strategy(strategy).stored.text).spelling

    def has_model(grid: Grid) -> bool:
        names = {first["model"], str(first["model"]).partition("@")[0]}
        return any(names & {model, Path(model).name} for model in grid.models)

    for number, grid in enumerate(grids, start=1):
        if (
            first["task"] not in grid.tasks
            or first["token_temp"] not in grid.token_temps(first["task"])
            or any(first.get(name, default) not in getattr(grid, name) for name, default in OPTIONAL.items())
            or first["generate_tokens"] != grid.generate_tokens
            or (any(map(has_model, grids)) and not has_model(grid))
        ):
            continue
        label, amounts = parts_of(grid, grid.name or str(number)).get(unit, ("", ()))
        levels = {"steps": amounts, "unmask_temp": grid.unmask_temp, "seed": grid.seeds}
        named = cells["strategy"].map(spelling).isin(set(map(spelling, grid.strategies)))
        own = cells[named & cells[list(levels)].isin(levels).all(axis=1)]
        if _is_varied(own) and _is_crossed(own):
            yield portion._replace(cells=own, grid=label)


def _most_of(portion: Part) -> Part:
    """Drops the level with the most gaps until none is left. The scores have no say in it."""
    cells = portion.cells
    while not _is_crossed(cells.drop_duplicates(list(FACTORS))):
        present = cells.drop_duplicates(list(FACTORS))
        counts = {factor: present[factor].value_counts() for factor in FACTORS}
        shares = [
            (n * len(counts[f]), f, level) for f in FACTORS if len(counts[f]) > 1 for level, n in counts[f].items()
        ]
        _, factor, level = min(shares)
        cells = cells[cells[factor] != level]
    if len(cells) == len(portion.cells):
        return portion
    kept = ", ".join(f"{factor} {' '.join(map(str, cells[factor].unique()))}" for factor in FACTORS)
    return portion._replace(
        cells=cells, note=f"of {len(portion.cells)} rows, the {len(cells)} fully crossed ones: {kept}"
    )
