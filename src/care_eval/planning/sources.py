"""Where a grid's text or items come from."""

from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.registry import Registry, absolute
from care_eval.study.config import Config, Grid
from care_eval.study.specs import Corpus
from care_eval.study.tasks import TASKS
from care_eval.study.templates import DEFAULT, Template


def corpus_of(grid: Grid, task: str, config: Config, registry: Registry) -> Corpus:
    def local(given: str) -> tuple[str, str]:
        if absolute(given) not in registry.fingerprints and not Path(absolute(given)).is_file():
            raise UserError(f"The data file {given} does not exist or is no file. Check the path.")
        return absolute(given), registry.fingerprint(absolute(given))

    info, plugin = TASKS[task], registry.scoring.task(task)
    data = plugin.data if plugin and grid.data is None else grid.data
    fields: dict[str, Any] = info.corpus(data, registry) | ({"plugin": plugin.prompts} if plugin else {})
    if data is None:
        if not (info.files or info.installed or info.fetches_data):
            raise UserError(f"{task} has no data of its own. Give a local file with --data.")
        fields["revision"] = config.corpus_revisions.get(task, info.revision)
    elif "data" not in fields:
        fields["data"], fields["fingerprint"] = local(data)
    draws = any(each and each.shots and not each.examples for each in templates_of(grid, task, registry))
    if grid.shots is not None and (info.has_shots or draws):
        fields["shots"], fields["shots_fingerprint"] = local(grid.shots)
    elif grid.shots is not None and grid.template and not any(TASKS[each].has_shots for each in grid.tasks):
        raise UserError(f"No template takes worked examples from {grid.shots}. Give one `shots` and no `examples`.")
    return Corpus(task=task, **fields)


def templates_of(grid: Grid, task: str, registry: Registry) -> list[Template | None]:
    """None stands for a task's own way of asking."""
    own = TASKS[task].template or DEFAULT
    return [registry.template(own if given == DEFAULT else given) for given in grid.template or [DEFAULT]]
