"""A tuned study's two halves: every candidate on documents of their own, and then the winners on the others."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from care_eval.errors import UserError, unknown_name
from care_eval.planning.record import StudyRecord
from care_eval.plugins.catalogue import Catalogue
from care_eval.store.format1 import capped
from care_eval.study.bounds import MAUVE_MIN_TEXTS, TUNED_TOKEN_TEMPS
from care_eval.study.cells import Cell
from care_eval.study.config import Grid, Tuning
from care_eval.study.declarations import declared
from care_eval.study.declarations.axis import AXES, OPTIONAL
from care_eval.study.declarations.metric import Metric
from care_eval.study.fields import Spec
from care_eval.study.keys import digest
from care_eval.study.specs import PromptSet
from care_eval.study.tasks import TASKS

Trial = dict[str, Any]
#: The default aim for text, which weighs all of the protocol's metrics.
SHORTFALL = "shortfall"


class Choosing(Spec):
    """What the rule `choose_settings` is given."""

    metric: str | None
    #: The trials are recorded as if they were a study.
    record: StudyRecord

    @cached_property
    def key(self) -> str:
        return digest(self.metric, sorted(self.record.score_shards))


def with_token_temps(grid: Grid) -> list[Grid]:
    """Texts are tried at several, so that no method wins by what a temperature gives for free. Answers keep theirs."""
    texts = tuple(task for task in grid.tasks if not TASKS[task].asks)
    if grid.token_temp or not texts:
        return [grid]
    swept = grid.model_copy(update={"tasks": texts, "token_temp": TUNED_TOKEN_TEMPS})
    if others := tuple(task for task in grid.tasks if task not in texts):
        return [swept.model_copy(update={"shots": None}), grid.model_copy(update={"tasks": others})]
    return [swept]


def held_out(cells: Iterable[Cell], tuning: Tuning, plugins: Catalogue) -> list[Cell]:
    """The candidates at full size, on the documents that tuning never sees."""
    cells = list(cells)
    for cell in cells:
        if cell.strategy.is_twin:
            raise UserError("A twin must have its strategy's settings, and is not tuned. Run it in a study of its own.")
    sets = {cell.prompts.key: cell.prompts for cell in cells}
    for key, prompts in sets.items():
        _require_tunable(prompts, tuning.metric, tuning.samples or prompts.samples, plugins)
        # markov draws its documents, and there is no end to them.
        sets[key] = prompts if prompts.model.is_chain else prompts.changed(part="test")
    return [replace(cell, prompts=sets[cell.prompts.key]) for cell in cells]


def trials_of(candidates: Iterable[Cell], tuning: Tuning) -> list[Cell]:
    return list({trial.key: trial for _, trial in _trials(candidates, tuning)}.values())


def winners(candidates: Iterable[Cell], tuning: Tuning, trials: Iterable[Trial]) -> list[Cell]:
    def identity(setup: str, budgeted: bool, strategy: str, amount: int, axes: Mapping[str, Any]) -> tuple[Any, ...]:
        return setup, budgeted, strategy, amount, *((OPTIONAL | dict(axes))[axis.name] for axis in AXES)

    chosen = {identity(t["setup"], t["budgeted"], t["strategy"], t["amount"], t) for t in trials if t["chosen"]}
    won = (
        cell
        for cell, trial in _trials(candidates, tuning)
        if identity(trial.prompts.setup_key, cell.limit.is_budget, cell.strategy.text, cell.limit.amount, cell.axes)
        in chosen
    )
    return list({cell.key: cell for cell in won}.values())


def with_settings(trials: Iterable[Trial], candidates: Iterable[Cell], plugins: Catalogue) -> tuple[Trial, ...]:
    """Each trial gets all settings of its strategy, but for a dial that its budget has set."""
    budgeted, described = {cell.strategy.text for cell in candidates if cell.limit.is_budget}, []
    for trial in trials:
        is_earlier = trial["budgeted"] and trial["strategy"] not in budgeted
        strategy = plugins.strategy(capped(trial["strategy"]) if is_earlier else trial["strategy"])
        searched = strategy.open_dial.setting if trial["budgeted"] and strategy.open_dial else None
        settings = {key: value for key, value in strategy.settings.items() if key != searched}
        described.append(trial | {"strategy": strategy.text, "settings": settings})
    return tuple(described)


def stored_trials(path: Path) -> tuple[Trial, ...] | None:
    """None until the choice is made."""
    try:
        return tuple({"chosen": trial["chosen"]} | trial for trial in json.loads(path.read_bytes())["trials"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Delete it, and the settings are chosen again from the trials.") from None


def _trials(candidates: Iterable[Cell], tuning: Tuning) -> Iterator[tuple[Cell, Cell]]:
    sets: dict[str, list[PromptSet]] = {}
    for cell in candidates:
        if (setup := cell.prompts.setup_key) not in sets:
            samples = tuning.samples or cell.prompts.samples
            sets[setup] = [cell.prompts.changed(part="tuning", samples=samples, seed=seed) for seed in tuning.seeds]
        yield from ((cell, replace(cell, prompts=prompts)) for prompts in sets[setup])


def _require_tunable(prompts: PromptSet, metric: str | None, samples: int, plugins: Catalogue) -> None:
    task = prompts.corpus.info
    if not task.holds_out:
        raise UserError(f"{task.name} has no items to set aside for tuning. Sweep its settings without tuning.")
    subjects = ["answers"] if task.asks else ["texts", "columns"]
    if prompts.model.is_chain:
        subjects.append("chain")
    known = [each.column for each in declared(Metric) if each.of in subjects and each.higher is not None]
    known += [each.name for each in plugins.metrics_for(task.name) if each.higher is not None]
    if not task.asks:
        known.append(SHORTFALL)
    if metric is not None and metric not in known:
        raise unknown_name(f"metric to tune {task.name} by:", metric, known)
    if not task.asks and (metric or SHORTFALL).startswith(("mauve", SHORTFALL)) and samples < MAUVE_MIN_TEXTS:
        raise UserError(
            f"MAUVE needs {MAUVE_MIN_TEXTS} texts, and a trial has {samples}. Give more, or another metric."
        )
