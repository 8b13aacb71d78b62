"""Grids as sets of cells: their union, and the part of one that passes a test."""

from collections.abc import Callable, Iterable, Mapping
from itertools import permutations
from typing import Any

from pydantic import ValidationError

from care_eval.study.config import Grid, Study
from care_eval.study.declarations.axis import AXES
from care_eval.study.limit import UNITS
from care_eval.study.tasks import TASKS
from care_eval.study.templates import DEFAULT

#: The lists whose every combination is a cell. Steps and budgets are one list, since they are not crossed.
FACTORS = ("models", "tasks", "template", "strategies", "limits", *(axis.name for axis in AXES), "seeds")


def levels_of(grid: Grid, factor: str) -> tuple[Any, ...]:
    """Defaults are spelt out. None stands for each task's own `token_temp`, where those differ."""
    if factor == "template":
        return grid.template or (DEFAULT,)
    if factor == "token_temp":
        own = {grid.token_temps(task) for task in grid.tasks}
        return own.pop() if len(own) == 1 else (None,)
    return tuple(getattr(grid, factor))


def with_levels(grid: Grid, factor: str, levels: Iterable[Any]) -> Grid:
    levels = tuple(levels)
    if factor == "limits":
        return changed(grid, {unit: [each.amount for each in levels if each.unit == unit] or None for unit in UNITS})
    is_default = factor == "template" and levels == (DEFAULT,) and not grid.recipe
    return changed(grid, {factor: None if is_default else levels})


def changed(grid: Grid, keys: Mapping[str, Any]) -> Grid:
    return Grid.model_validate(dict(grid) | dict(keys))


def with_keys(study: Study, keys: Mapping[str, Any]) -> Study:
    """A key that is None goes back to its default."""
    return Study.model_validate({key: value for key, value in (dict(study) | dict(keys)).items() if value is not None})


def union(grids: Iterable[Grid]) -> list[Grid]:
    """The same cells in as few grids as joining two at a time gives, since each grid gets an ANOVA of its own."""
    kept: list[Grid] = []
    for grid in grids:
        kept.append(grid)
        while join := _first_join(kept):
            first, second, joined = join
            kept[first] = joined
            del kept[second]
    return [grid for grid in kept if not _is_outgrown(grid, kept)]


def _is_outgrown(grid: Grid, grids: list[Grid]) -> bool:
    """A cell with more samples has those of the smaller one, which stays while another of its size may need it."""
    same_size = (each for each in grids if each.samples == grid.samples)
    peers = (each for each in same_size if {*each.models} & {*grid.models} and {*each.tasks} & {*grid.tasks})
    return all(any(each.samples > grid.samples and _covers(each, peer) for each in grids) for peer in peers)


def _first_join(grids: list[Grid]) -> tuple[int, int, Grid] | None:
    for one, other in sorted(permutations(range(len(grids)), 2), key=sorted):
        if grids[one].samples != grids[other].samples:
            continue
        if _covers(grids[one], grids[other]):
            return min(one, other), max(one, other), grids[one]
        if one < other and (joined := _side_by_side(grids[one], grids[other])):
            return one, other, joined
    return None


def _covers(one: Grid, other: Grid) -> bool:
    """Whatever their numbers of samples."""
    has_levels = all({*levels_of(other, factor)} <= {*levels_of(one, factor)} for factor in FACTORS)
    return has_levels and _setting(one) == _setting(other)


def _side_by_side(one: Grid, other: Grid) -> Grid | None:
    """Two grids that differ in a single list are one."""
    differing = [factor for factor in FACTORS if {*levels_of(one, factor)} != {*levels_of(other, factor)}]
    if len(differing) != 1 or _setting(one) != _setting(other):
        return None
    [factor] = differing
    if factor == "tasks" and one.recipe:
        return None
    try:
        joined = with_levels(one, factor, levels_of(one, factor) + levels_of(other, factor))
    except ValidationError:
        return None
    # Where a grid gives no token_temp, a further task would bring its own.
    return joined if _covers(joined, one) and _covers(joined, other) else None


def _setting(grid: Grid) -> tuple[Any, ...]:
    return grid.name, grid.recipe, grid.data, grid.shots, grid.generate_tokens, grid.prefix_tokens


def narrowed(grid: Grid, passes: Callable[[Grid], bool], factors: Iterable[str] = FACTORS) -> list[Grid]:
    """The parts of the grid that pass. One that does not is cut along the next of the `factors`."""
    if passes(grid):
        return [grid]
    cuts = [factor for factor in factors if len(levels_of(grid, factor)) > 1]
    if not cuts:
        return []
    parts = (_cut(grid, cuts[0], level) for level in levels_of(grid, cuts[0]))
    return union(kept for part in parts for kept in narrowed(part, passes, cuts[1:]))


def _cut(grid: Grid, factor: str, level: Any) -> Grid:
    """Worked examples go with the tasks and templates that take them."""
    template = (level,) if factor == "template" else grid.template
    tasks = (level,) if factor == "tasks" else grid.tasks
    if template in (None, (DEFAULT,)) and not any(TASKS[task].has_shots for task in tasks):
        grid = grid.model_copy(update={"shots": None})
    return with_levels(grid, factor, [level])
