"""Where a grid's text or items come from."""

from pathlib import Path

from care_eval.errors import UserError
from care_eval.study.config import Config, Grid
from care_eval.study.registry import Registry, absolute
from care_eval.study.specs import Corpus
from care_eval.study.tasks import TASKS


def corpus_of(grid: Grid, task: str, config: Config, registry: Registry) -> Corpus:
    def local(given: str) -> tuple[str, str]:
        if absolute(given) not in registry.fingerprints and not Path(absolute(given)).is_file():
            raise UserError(f"The data file {given} does not exist or is no file. Check the path.")
        return absolute(given), registry.fingerprint(absolute(given))

    fields = TASKS[task].corpus(grid.data, registry)
    if grid.data is None:
        fields["revision"] = config.corpus_revisions.get(task, TASKS[task].revision)
    elif "data" not in fields:
        fields["data"], fields["fingerprint"] = local(grid.data)
    if grid.shots is not None and TASKS[task].has_shots:
        fields["shots"], fields["shots_fingerprint"] = local(grid.shots)
    return Corpus(task=task, **fields)
