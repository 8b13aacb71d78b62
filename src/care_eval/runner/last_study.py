"""Which study a folder of `care-eval run` holds. A run may be killed at any moment, so that is read off the folder."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from care_eval.errors import UserError
from care_eval.planning.config_file import read_config_file
from care_eval.planning.jobs import Jobs
from care_eval.stages.record import has_cells_of
from care_eval.store.files import json_if_whole, write_json
from care_eval.store.format1 import before_dials
from care_eval.store.locks import locked
from care_eval.store.ownership import Ledger
from care_eval.store.samples import is_generated
from care_eval.study.config import Config
from care_eval.study.layout import Layout

STUDY = "run"
WORKFLOW_FOLDER = ".workflow"
_LAST, _BEGUN, _COPY = "study.yaml", f"{WORKFLOW_FOLDER}/study.yaml", f"{WORKFLOW_FOLDER}/config.yaml"
_PROFILE = f"{WORKFLOW_FOLDER}/profile.json"
# It heads a study whose budgets search each open dial. Earlier releases capped the steps of the same names.
_HAS_DIALS = "# care-eval study, version 2\n"


def last_study(outputs: Path, wait: bool = True) -> Config:
    """The last study that got all of its samples or its tables here. `wait` lets one that is under way end first."""
    if wait and (outputs / _BEGUN).exists():
        with locked(Layout(outputs).study_lock(STUDY), str(outputs)):
            pass
    path = outputs / (_BEGUN if _has_arrived(outputs) else _LAST)
    if not path.is_file():
        raise UserError(f"{outputs} holds no finished samples. Give the --outputs folder of a `care-eval run`.")
    return _read(path)


def has_study(outputs: Path) -> bool:
    return (outputs / _LAST).is_file() or _has_arrived(outputs)


def growing(outputs: Path) -> AbstractContextManager[None]:
    """Held from reading a study until the larger one has run, so that two additions cannot drop each other."""
    return locked(Layout(outputs).store.lock("growing"), str(outputs))


def launched_study(outputs: Path) -> Config | None:
    """The last study that was begun here, however far it got."""
    config = next((_read(outputs / name) for name in (_COPY, _LAST) if (outputs / name).is_file()), None)
    return config and config.model_copy(update={"outputs": None})


def last_profile(outputs: Path) -> list[str]:
    """That of the run which last generated here."""
    return list(json_if_whole(outputs / _PROFILE).get("profile", ()))


def note_profile(outputs: Path, profile: Sequence[str]) -> None:
    if list(profile) != last_profile(outputs):
        write_json(outputs / _PROFILE, {"profile": profile})


def _read(path: Path) -> Config:
    config = read_config_file(path)
    return config if _HAS_DIALS.encode() in path.read_bytes() else before_dials(config)


def begin_study(outputs: Path, study: str, may_run_code: bool) -> None:
    """`study` is its config as YAML. Consent to run code goes only into Snakemake's copy."""
    ledger, last, copy = Ledger.of_study(Layout(outputs), STUDY), outputs / _LAST, outputs / _COPY
    # In a folder whose ledger lacks them, these two show that they are ours by agreeing.
    if copy.is_file() and not ledger.lists(copy) and b'\noutputs: ".."\n' in (text := copy.read_bytes()):
        ledger.adopt([copy, last] if last.is_file() and text.startswith(last.read_bytes()) else [copy])
    end_study(outputs)
    study = _HAS_DIALS + study
    ledger.write(outputs / _BEGUN, study)
    # Relative, so that nothing in the folder's name is taken for a wildcard, and the folder can move.
    ledger.write(copy, f'{study}outputs: ".."\nallow_code_execution: {may_run_code}\n')


def end_study(outputs: Path, jobs: Jobs | None = None) -> None:
    """The study that was begun becomes the last one, if it has got that far. `jobs` saves planning it again."""
    ledger, begun = Ledger.of_study(Layout(outputs), STUDY), outputs / _BEGUN
    if _has_arrived(outputs, jobs):
        ledger.write(outputs / _LAST, begun.read_bytes())
    if begun.exists():
        ledger.remove(begun)


def _has_arrived(outputs: Path, jobs: Jobs | None = None) -> bool:
    if not (outputs / _BEGUN).is_file():
        return False
    with suppress(UserError):
        jobs = jobs or Jobs(_read(outputs / _BEGUN).model_copy(update={"outputs": str(outputs)}))
        layout, plan = jobs.layout, jobs.replan(STUDY)
        if plan.choosing:
            return False
        return has_cells_of(layout, plan.record) or all(is_generated(layout.store, cell) for cell in plan.work)
    return False
