"""Where a grid's text or items come from."""

from pathlib import Path

from care_eval.errors import UserError
from care_eval.protocols.parallelbench.names import GENERATED, PARTS, locate
from care_eval.study.config import Config, Grid
from care_eval.study.registry import Registry, absolute
from care_eval.study.specs import Corpus
from care_eval.study.tasks import TASKS


def corpus_of(grid: Grid, task: str, config: Config, registry: Registry) -> Corpus:
    def local(given: str) -> tuple[str, str]:
        if absolute(given) not in registry.fingerprints and not Path(absolute(given)).is_file():
            raise UserError(f"The data file {given} does not exist or is no file. Check the path.")
        return absolute(given), registry.fingerprint(absolute(given))

    if task in PARTS and grid.data is not None:
        return _parallelbench(grid.data, task, registry)
    fields = {"edition": "2026" if task in PARTS else None}
    if grid.data is None:
        fields["revision"] = config.corpus_revisions.get(task, TASKS[task].revision)
    else:
        fields["data"], fields["fingerprint"] = local(grid.data)
    if grid.shots is not None and TASKS[task].has_shots:
        fields["shots"], fields["shots_fingerprint"] = local(grid.shots)
    return Corpus(task=task, **fields)


def _parallelbench(data: str, task: str, registry: Registry) -> Corpus:
    if data == GENERATED:
        return Corpus(task=task, data=GENERATED, edition=GENERATED)
    items, found, edition = locate(Path(absolute(data)), task)
    templates = None if found is None else str(found)
    fingerprint = registry.joint_fingerprint(str(items), filter(None, [templates]))
    return Corpus(task=task, data=str(items), fingerprint=fingerprint, templates=templates, edition=edition)
