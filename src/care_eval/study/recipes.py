"""Named recipes: a paper's settings for a benchmark, with the scores that it published."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from care_eval.errors import UserError, unknown_name
from care_eval.study.fields import as_list
from care_eval.study.strategies import parse_strategy

_TEST_ITEMS = {"gsm8k": 1319, "math500": 500, "humaneval": 164, "mbpp": 500}


@dataclass(frozen=True)
class Recipe:
    """A paper's settings for one task."""

    task: str
    model: str
    source: str
    template: str
    generate_tokens: int
    strategies: list[str]
    published: list[float]
    settings: dict[str, Any] = field(default_factory=dict)
    token_temp: float = 0
    #: Whether the authors gave no script for this task, so that its prompt is a guess.
    is_assumed: bool = False

    @property
    def samples(self) -> int:
        return _TEST_ITEMS[self.task]

    @property
    def scores(self) -> dict[str, float]:
        """The published ones, from 0 to 1, by strategy."""
        pairs = zip(self.strategies, self.published, strict=True)
        return {self._with_settings(strategy): score / 100 for strategy, score in pairs}

    def _with_settings(self, strategy: str) -> str:
        return parse_strategy(strategy).with_defaults(self.settings).text

    def grid(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that are `given` go before its own."""
        own = {
            key: getattr(self, key) for key in ("template", "generate_tokens", "strategies", "token_temp", "samples")
        }
        grid = own | {"models": self.model, "unmask_temp": 0, "seeds": [42]} | dict(given) | {"tasks": self.task}
        grid |= {} if {"steps", "nfe", "flops"} & given.keys() else {"steps": grid["generate_tokens"]}
        return grid | {"strategies": [self._with_settings(str(each)) for each in as_list(grid["strategies"])]}


@cache
def recipes() -> dict[str, dict[str, Recipe]]:
    """The recipes are keyed by name, and then by task."""
    found = yaml.safe_load(files("care_eval.study").joinpath("recipes.yaml").read_bytes())
    return {
        name: {task: Recipe(task, **shared | own) for task, own in shared.pop("tasks").items()}
        for name, shared in found.items()
    }


def recipe_grids(given: Any) -> list[Any]:
    """A grid with a recipe stands for one grid for each of its tasks."""
    if not isinstance(given, Mapping) or given.get("recipe") is None:
        return [given]
    if (name := str(given["recipe"])) not in recipes():
        raise unknown_name("recipe", name, recipes())
    by_task, tasks = recipes()[name], as_list(given.get("tasks") or list(recipes()[name]))
    for task in (task for task in tasks if task not in list(by_task)):
        raise UserError(f"The recipe {name} has no task {task}. It has: {', '.join(by_task)}.")
    if given.get("data") is not None and len(tasks) > 1:
        raise UserError("A data file replaces the corpus of one task. Give one task with it.")
    return [by_task[task].grid(given) for task in tasks]
