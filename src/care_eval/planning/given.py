"""From what a command was given to the grids of a study: of a new one, or of one that it adds to."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.options import WorkflowOptions
from care_eval.planning.registry import Registry
from care_eval.planning.tuning import with_token_temps
from care_eval.planning.union import FACTORS, changed, narrowed, union, with_levels
from care_eval.plugins.lm_eval_tasks import TEMPLATES
from care_eval.study.config import Grid, Study
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fingerprints import absolute, is_elsewhere
from care_eval.study.limit import UNITS, Limit
from care_eval.study.recipes import recipe_grids, recipes
from care_eval.study.strategies import parse_strategy
from care_eval.study.tasks import TASKS
from care_eval.study.templates import DEFAULT

_SIZES = ("samples", "prefix_tokens", "generate_tokens")
_FILE_KEYS = ("models", "template", "data", "shots")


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
    info, plugin = TASKS[task], registry.plugins.task(task)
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
            grid["strategies"] = [registry.plugins.strategy(text).text for text in grid["strategies"]]
        except UserError as error:
            raise UserError(f"--strategy: {error}") from None
    return grid


def study_keys(options: WorkflowOptions, registry: Registry) -> dict[str, Any]:
    keys = options.keys_of(Study)
    return keys | {role: registry.portable(keys[role]) for role in ("evaluator", "featurizer") if role in keys}


def grown(grids: list[Grid], given: dict[str, Any], registry: Registry, is_tuned: bool) -> list[Grid]:
    """Each list of each grid is extended. Sizes and files are for the tasks that are named, or else for all."""
    if "recipe" in given and not any(grid.recipe == given["recipe"] for grid in grids):
        raise UserError("A recipe makes a study of its own. Run it with other --outputs, and `care-eval merge` that.")
    new = _new_tasks(grids, given, registry)
    own = {key: given[key] for key in (*_SIZES, "shots", "template") if key in given}
    further = [grid for task in new for grid in _for_task(task, own | new[task], grids, registry, is_tuned)]
    old = {*given.get("tasks", (task for grid in grids for task in grid.tasks))} - {*new}
    if old:
        grids = _resized(grids, old, given)
    if "template" in given:
        able = _parts(grids, lambda task: task in old and TASKS[task].takes_template)
        if not able and not new:
            raise UserError("None of these tasks takes a template. Remove --template, or add a task that does.")
        further += [changed(grid, {"template": given["template"]}) for grid in able]
    grids = union([*grids, *further])
    lists = given | {"limits": [Limit(unit, amount) for unit in UNITS for amount in given.get(unit, ())]}
    for factor in FACTORS:
        if lists.get(factor) and factor not in ("tasks", "template"):
            # They are read as if given anew, so that a recipe gives its settings to a new strategy.
            further = grids_of([dict(with_levels(grid, factor, lists[factor])) for grid in grids], registry, False)
            grids = union([*grids, *further])
    return grids


def _new_tasks(grids: list[Grid], given: dict[str, Any], registry: Registry) -> dict[str, dict[str, Any]]:
    """Each with its `data`. A task of the study is new with another data file."""
    tasks = given.get("tasks") or list(dict.fromkeys(task for grid in grids for task in grid.tasks))
    with_data = ([task for task in tasks if takes_data(task, registry)] or tasks) if "data" in given else []
    known = {(task, grid.data) for grid in grids for task in grid.tasks}
    if "tasks" not in given and any((task, given.get("data")) in known for task in tasks):
        return {}
    if len(with_data) > 1 and not all(TASKS[task].has_editions for task in with_data):
        raise UserError("A data file replaces the corpus of one task. Say which, with --tasks.")
    new: dict[str, dict[str, Any]] = {}
    for task in tasks:
        if task in with_data and (task, given["data"]) not in known:
            new[task] = {"data": given["data"]}
        elif not any(task in grid.tasks for grid in grids):
            new[task] = {"data": None}
    return new


def _for_task(task: str, own: dict[str, Any], grids: list[Grid], registry: Registry, is_tuned: bool) -> list[Grid]:
    """The task gets the models, strategies, budgets and seeds of the tasks that are most like it."""
    alike = [grid for grid in grids if grid.recipe and task in recipes()[grid.recipe]]
    if alike:
        return grids_of([_given_for_recipe(grid) | own | {"tasks": [task]} for grid in alike], registry, is_tuned)
    same_task = [grid for grid in grids if task in grid.tasks]
    same_kind = [grid for grid in grids if any(TASKS[each].asks == TASKS[task].asks for each in grid.tasks)]
    alike = same_task or same_kind or grids
    for size in (size for size in _SIZES if size not in own):
        matters = size != "prefix_tokens" or not TASKS[task].whole_prompts
        if matters and len(values := sorted({getattr(grid, size) for grid in alike})) > 1:
            raise UserError(f"The study has {size} {' and '.join(map(str, values))}. Give --{size} for {task}.")
    blank: dict[str, Any] = {} if same_task else dict.fromkeys(("recipe", "shots", "template"))
    if not same_kind:
        blank["token_temp"] = None
    if not TASKS[task].takes_template and "template" in own:
        raise UserError(f"{task} takes no template. Add it without one.")
    return grids_of([dict(grid) | blank | own | {"tasks": [task]} for grid in alike], registry, is_tuned)


def _given_for_recipe(grid: Grid) -> dict[str, Any]:
    """What its user has changed of the recipe, which holds for the recipe's other tasks too."""
    recipe = recipes()[str(grid.recipe)][grid.tasks[0]]
    usual = Grid.model_validate(recipe.grid({}))
    given = {key: value for key, value in grid if value != getattr(usual, key)}
    if "strategies" in given:
        own = {(key, str(value)) for key, value in recipe.settings.items()}
        strategies = map(parse_strategy, grid.strategies)
        bare = (replace(each, written=tuple(pair for pair in each.written if pair not in own)) for each in strategies)
        given["strategies"] = [each.text for each in bare]
    if any(unit in given for unit in UNITS):
        given |= {unit: getattr(grid, unit) for unit in UNITS}
    return {key: value for key, value in given.items() if key not in ("data", "shots")} | {"recipe": grid.recipe}


def _resized(grids: list[Grid], tasks: set[str], given: dict[str, Any]) -> list[Grid]:
    named = _parts(grids, lambda task: task in tasks)
    for key in ("prefix_tokens", "generate_tokens", "shots"):
        if key in given and all(getattr(grid, key) != given[key] for grid in named):
            raise UserError(f"--add cannot change --{key}, since no cell would stay. Give it with a new task alone.")
    if "samples" not in given:
        return grids
    if given["samples"] < (least := min(grid.samples for grid in named)):
        raise UserError(f"The study has {least} samples. With --add, --samples is the new total: give more.")
    if all(grid.samples >= given["samples"] for grid in named):
        return grids
    larger = [changed(grid, {"samples": max(grid.samples, given["samples"])}) for grid in named]
    return larger + _parts(grids, lambda task: task not in tasks)


def _parts(grids: list[Grid], wanted: Callable[[str], bool]) -> list[Grid]:
    """The grids with only the tasks that are wanted."""
    return [part for grid in grids for part in narrowed(grid, lambda each: all(map(wanted, each.tasks)), ["tasks"])]


def relocated(grids: Iterable[Grid], others: Iterable[Mapping[str, Any]], registry: Registry) -> list[Grid]:
    """The grids' models, templates and data get the names that `others` have for the same content."""
    others = [{"models": list(registry.plugins.models)}, *others]
    names = {
        _content(key, name, registry): name for other in others for key in _FILE_KEYS for name in _named(other, key)
    }
    moved = []
    for grid in grids:
        keys: dict[str, Any] = {}
        for key in _FILE_KEYS:
            if own := [names.get(_content(key, name, registry), name) for name in _named(dict(grid), key)]:
                keys[key] = own[0] if key in ("data", "shots") else own
        task = registry.plugins.tasks.get(grid.tasks[0])
        if is_elsewhere(grid.data) and task and task.data:
            is_its_own = _content("data", task.data, registry) == _content("data", str(grid.data), registry)
            keys["data"] = None if is_its_own else keys["data"]
        moved.append(changed(grid, keys))
    return moved


def _named(grid: Mapping[str, Any], key: str) -> list[str]:
    given = grid.get(key) or []
    return [given] if isinstance(given, str) else list(given)


def _content(key: str, name: str, registry: Registry) -> Hashable:
    if key == "models":
        # A checkpoint that has written from left to right is recorded as autoregressive.
        model = registry.resolve(name)
        return (model.as_autoregressive() if model.family == "auto" else model).identity
    if key == "template":
        return template.key if (template := registry.template(name)) else None
    # ParallelBench's data is a folder, or a word.
    return registry.fingerprint(name) if name in registry.fingerprints or Path(name).is_file() else name
