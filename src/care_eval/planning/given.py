"""From what a command was given to the grids and keys of a study."""

from collections.abc import Iterable
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.options import WorkflowOptions
from care_eval.planning.registry import Registry
from care_eval.planning.tuning import with_token_temps
from care_eval.plugins.lm_eval_tasks import TEMPLATES
from care_eval.study.config import Grid, Study
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fingerprints import absolute
from care_eval.study.recipes import recipe_grids
from care_eval.study.tasks import TASKS
from care_eval.study.templates import DEFAULT


def grids_of(given: Iterable[dict[str, Any]], registry: Registry, is_tuned: bool) -> list[Grid]:
    split = (part for grid in given for each in recipe_grids(grid) for part in _by_task(each, registry))
    grids = list(map(Grid.model_validate, split))
    return [each for grid in grids for each in with_token_temps(grid)] if is_tuned else grids


def _by_task(grid: dict[str, Any], registry: Registry) -> list[dict[str, Any]]:
    """A data file goes to the task that has no data, and templates to the tasks that take one.

    Where no task does, they stay with all, and the grid says what is wrong with that.
    """
    if grid.get("recipe"):
        return [grid]
    tasks = grid["tasks"]
    with_data = [task for task in tasks if takes_data(task, registry)] or tasks
    with_template = [task for task in tasks if TASKS[task].takes_template] or tasks
    with_shots = [t for t in tasks if TASKS[t].has_shots or (grid.get("template") and t in with_template)] or tasks
    groups: dict[tuple[str, ...], list[str]] = {}
    for task in tasks:
        takers = {"data": with_data, "template": with_template}
        groups.setdefault(tuple(key for key in takers if grid.get(key) and task not in takers[key]), []).append(task)
    parts = []
    for left_out, own in groups.items():
        shots = {} if {*own} & {*with_shots} else {"shots": None}
        parts.append(grid | dict.fromkeys(left_out) | shots | {"tasks": own})
    return parts


def takes_data(task: str, registry: Registry) -> bool:
    """Whether a data file is meant for this task, when it is given for several."""
    info, plugin = TASKS[task], registry.scoring.task(task)
    return info.has_editions or not (info.files or info.installed or info.fetches_data or (plugin and plugin.data))


def portable(given: dict[str, Any], registry: Registry) -> dict[str, Any]:
    """With names that hold in the workflow's own working directory, and each strategy in its one spelling."""
    grid = dict(given)
    if "models" in grid:
        grid["models"] = list(map(registry.portable, grid["models"]))
    if "template" in grid:
        grid["template"] = [each if each in (DEFAULT, *TEMPLATES) else absolute(each) for each in grid["template"]]
    for key in ("data", "shots"):
        if grid.get(key) not in (None, GENERATED):
            grid[key] = absolute(grid[key])
    if "strategies" in grid:
        try:
            grid["strategies"] = [registry.strategies.canonical(text).text for text in grid["strategies"]]
        except UserError as error:
            raise UserError(f"--strategy: {error}") from None
    return grid


def study_keys(options: WorkflowOptions, registry: Registry) -> dict[str, Any]:
    keys = options.keys_of(Study)
    return keys | {role: registry.portable(keys[role]) for role in ("evaluator", "featurizer") if role in keys}
