"""The steps that jobs have found for budgets."""

from typing import NamedTuple

from care_eval.store.files import DamagedFile, is_whole, read_json, write_json
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Budget, BudgetCell, Cell, Work, stored_settings


class Found(NamedTuple):
    cell: Cell
    budget: Budget
    #: More steps would not spend the rest of the budget.
    saturated: bool


def save_steps(store: StorePaths, cell: BudgetCell, steps: int, counted_nfe: float, saturated: bool) -> Found:
    found = {"steps": steps, "counted_nfe": counted_nfe, "saturated": saturated}
    write_json(store.budget(cell), {"settings": stored_settings(cell), **found})
    return Found(cell.at(steps), cell.decoding, saturated)


def stored_steps(store: StorePaths, cell: BudgetCell) -> Found | None:
    try:
        found = read_json(store.budget(cell))
        return Found(cell.at(found["steps"]), cell.decoding, found["saturated"])
    except (DamagedFile, KeyError):
        return None


def known_cell(store: StorePaths, cell: Work) -> Cell | None:
    """None for a budget whose steps have not been found yet."""
    if isinstance(cell, Cell):
        return cell
    found = stored_steps(store, cell)
    return None if found is None else found.cell


def is_generated(store: StorePaths, cell: Work) -> bool:
    known = known_cell(store, cell)
    return known is not None and is_whole(store.samples(known))
