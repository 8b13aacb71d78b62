"""The steps that jobs have found for budgets, or that there are none."""

from typing import NamedTuple

from care_eval.store.files import DamagedFile, is_whole, read_json, write_json
from care_eval.store.format1 import stored_settings
from care_eval.study.cells import Cell
from care_eval.study.layout import StorePaths


class Found(NamedTuple):
    cell: Cell
    #: The cell with the budget that led to it.
    budgeted: Cell
    #: More steps would not spend the rest of the budget.
    saturated: bool


def save_steps(store: StorePaths, cell: Cell, steps: int, counted_nfe: float, saturated: bool) -> None:
    found = {"steps": steps, "counted_nfe": counted_nfe, "saturated": saturated}
    write_json(store.budget(cell), {"settings": stored_settings(cell), **found})


def save_unmet(store: StorePaths, cell: Cell, least: float) -> None:
    """`least` is what the strategy's fewest steps cost, in the budget's unit."""
    write_json(store.budget(cell), {"settings": stored_settings(cell), "least": least})


def least_if_unmet(store: StorePaths, cell: Cell) -> float | None:
    """None unless a job has found that the strategy cannot meet this budget."""
    try:
        return read_json(store.budget(cell)).get("least") if cell.limit.is_budget else None
    except DamagedFile:
        return None


def stored_steps(store: StorePaths, cell: Cell) -> Found | None:
    try:
        found = read_json(store.budget(cell))
        return Found(cell.at(found["steps"]), cell, found["saturated"])
    except (DamagedFile, KeyError):
        return None


def known_cell(store: StorePaths, cell: Cell) -> Cell | None:
    """None for a budget whose steps have not been found yet, or that cannot be met."""
    if not cell.limit.is_budget:
        return cell
    found = stored_steps(store, cell)
    return None if found is None else found.cell


def is_generated(store: StorePaths, cell: Cell) -> bool:
    """Whether nothing is left to generate, which is also so for a budget that cannot be met."""
    if (known := known_cell(store, cell)) is None:
        return least_if_unmet(store, cell) is not None
    return is_whole(store.samples(known))
