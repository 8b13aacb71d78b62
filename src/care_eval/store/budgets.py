"""The steps that jobs have found for budgets, or that there are none."""

from typing import NamedTuple

from care_eval.store.files import DamagedFile, is_whole, read_json, write_json
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Budget, BudgetCell, Cell, Work, stored_settings


class Found(NamedTuple):
    cell: Cell
    budget: Budget
    #: More steps would not spend the rest of the budget.
    saturated: bool


def save_steps(store: StorePaths, cell: BudgetCell, steps: int, counted_nfe: float, saturated: bool) -> None:
    found = {"steps": steps, "counted_nfe": counted_nfe, "saturated": saturated}
    write_json(store.budget(cell), {"settings": stored_settings(cell), **found})


def save_unmet(store: StorePaths, cell: BudgetCell, least: float) -> None:
    """`least` is what the strategy's fewest steps cost, in the budget's unit."""
    write_json(store.budget(cell), {"settings": stored_settings(cell), "least": least})


def least_if_unmet(store: StorePaths, cell: Work) -> float | None:
    """None unless a job has found that the strategy cannot meet this budget."""
    try:
        return read_json(store.budget(cell)).get("least") if isinstance(cell, BudgetCell) else None
    except DamagedFile:
        return None


def stored_steps(store: StorePaths, cell: BudgetCell) -> Found | None:
    try:
        found = read_json(store.budget(cell))
        return Found(cell.at(found["steps"]), cell.decoding, found["saturated"])
    except (DamagedFile, KeyError):
        return None


def known_cell(store: StorePaths, cell: Work) -> Cell | None:
    """None for a budget whose steps have not been found yet, or that cannot be met."""
    if isinstance(cell, Cell):
        return cell
    found = stored_steps(store, cell)
    return None if found is None else found.cell


def is_generated(store: StorePaths, cell: Work) -> bool:
    """Whether nothing is left to generate, which is also so for a budget that cannot be met."""
    if (known := known_cell(store, cell)) is None:
        return least_if_unmet(store, cell) is not None
    return is_whole(store.samples(known))
