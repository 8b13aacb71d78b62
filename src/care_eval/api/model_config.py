"""What `--config model_config.json` does to `run`, `metrics` and `bundle`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from care_eval.deferred import deferred_imports
from care_eval.errors import UserError
from care_eval.planning.options import DEFAULT_OUTPUTS, RunOptions, SomeOptions
from care_eval.planning.plan import plan_study
from care_eval.planning.record import StudyRecord
from care_eval.planning.registry import Registry
from care_eval.runner.last_study import STUDY, last_study
from care_eval.store.files import DamagedFile, is_stamped, json_bytes, read_json, write_json
from care_eval.store.ownership import Ledger, refuse_unless
from care_eval.study.config import Grid
from care_eval.study.fingerprints import absolute
from care_eval.study.layout import Layout
from care_eval.study.strategies import parse_strategy
from care_eval.study.tasks import TASKS
from care_eval.verify.submissions.document import Contradiction, ModelConfig, StrategySection, read_model_config

# This needs pandas, which a run without a config does not.
with deferred_imports():
    from care_eval.stages.listings import is_scored
    from care_eval.verify.bundle import claims_of

_USUAL_CONFIG, _LAST_CONFIG = Path("model_config.json"), "last_config.json"
_CONFIG_KEY_OF = {
    "model": "model.checkpoint_id",
    "strategy": "strategy.name",
    "steps": "evaluation.steps_sweep",
    "nfe": "evaluation.nfe_sweep",
    "flops": "evaluation.flops_sweep",
    "unmask_temp": "evaluation.unmask_temp_sweep",
    "seeds": "evaluation.seeds",
    "tasks": "evaluation.tasks",
}


def apply_config(options: SomeOptions) -> tuple[SomeOptions, ModelConfig | None]:
    """Reads the config, if there is one, and fills in the folder and the scorers that no option gave."""
    if options.config is None:
        return options, None
    for flag, key in _CONFIG_KEY_OF.items():
        if flag in options.model_fields_set:
            raise UserError(f"--{flag} cannot be given with --config. Set {key} in {options.config}.")
    declared = read_model_config(options.config)
    if (metrics := _metrics_file(declared)) is not None:
        _require_replaceable(metrics, "metrics", "artifacts.metrics_path")
    own = declared.evaluation.model_dump(include={"evaluator", "featurizer"})
    own["outputs"] = _local_path(declared.artifacts.raw_outputs_path)
    lacking = {name: value for name, value in own.items() if name not in options.model_fields_set}
    return options.model_copy(update=lacking), declared


def _local_path(text: str) -> Path:
    return Path(absolute(text) if text.startswith("~") else text)


def _require_replaceable(file: Path, kind: str, setting: str) -> None:
    """A path from a config may only replace what the same command wrote."""

    def is_of_kind(old: Path) -> bool:
        return old.is_file() and is_stamped(old) and read_json(old).get("kind") == kind

    refuse_unless(is_of_kind, file, f"exists, and is no {kind} file of care-eval. Move it, or change {setting}.")


def declared_grids(declared: ModelConfig, options: RunOptions, registry: Registry) -> list[dict[str, Any]]:
    """One for each task. An option that was given goes before the config."""
    evaluation, key = declared.evaluation, "model.checkpoint_id"
    try:
        registry.resolve(registry.portable(declared.model.checkpoint_id))
        key = "evaluation.baselines"
        strategies = [registry.plugins.strategy(name).text for name in evaluation.baselines]
        key = "strategy"
        strategies.append(_with_fraction(declared.strategy, registry))
    except UserError as error:
        raise UserError(f"{options.config}: {key}: {error}") from None
    if options.data is not None and len({task.name for task in evaluation.tasks}) > 1:
        raise UserError(f"--data replaces the corpus of one task. Give each task its own `data` in {options.config}.")
    shared = options.keys_of(Grid) | {
        "models": [declared.model.checkpoint_id],
        "strategies": strategies,
        **{str(unit): amounts for unit, amounts in evaluation.limits.items() if amounts},
        "unmask_temp": evaluation.unmask_temp_sweep,
        "seeds": evaluation.seeds,
    }
    some_take_shots = any(TASKS[task.name].has_shots for task in evaluation.tasks)
    grids = []
    for task in evaluation.tasks:
        grid = task.model_dump(exclude={"name"}, exclude_none=True) | shared | {"tasks": [task.name]}
        if some_take_shots and not TASKS[task.name].has_shots:
            grid.pop("shots", None)
        grids.append(grid)
    return grids


def _with_fraction(strategy: StrategySection, registry: Registry) -> str:
    """A fraction that the strategy cannot take, or that its name sets otherwise, is left to be contradicted."""
    written = parse_strategy(strategy.name)
    if strategy.remasking_fraction is not None and "fraction" in registry.plugins.strategy(written).settings:
        written = written.with_defaults({"fraction": strategy.remasking_fraction})
    return registry.plugins.strategy(written).text


def conclude(declared: ModelConfig, file: Path, outputs: Path) -> None:
    """After a run: writes the metrics, says what the run contradicts, and leaves a trail for a bare `bundle`."""
    write_json(outputs / _LAST_CONFIG, {"config": str(file.resolve())})
    study = plan_study(last_study(outputs, wait=False), STUDY).record
    claims = claims_of(Layout(outputs).store, study, declared)
    if (metrics := _metrics_file(declared)) is not None:
        content = {"kind": "metrics", "results": [result.model_dump() for result in claims.results]}
        Ledger.beside(metrics).write(metrics, json_bytes(content))
        print(f"Metrics: {metrics}")
    mention_contradictions(claims.contradictions)


def mention_contradictions(contradictions: tuple[Contradiction, ...]) -> None:
    for contradiction in contradictions:
        print(f"Contradiction: {contradiction}.", file=sys.stderr)


def places_of_bundle(config: Path | None, outputs: Path | None, into: Path | None) -> tuple[ModelConfig, Path, Path]:
    """The config, the run's folder and the file to write. What is not given is the last run's, or the config's."""
    declared = read_model_config(config or _last_config(outputs or DEFAULT_OUTPUTS))
    if outputs is None:
        outputs = _local_path(declared.artifacts.raw_outputs_path)
        # The last run may have been given --outputs, in the place of the config's folder.
        trails = [trail for folder in (outputs, DEFAULT_OUTPUTS) if (trail := folder / _LAST_CONFIG).is_file()]
        if trails and config is None:
            outputs = max(trails, key=os.path.getmtime).parent
    file = into or _local_path(declared.artifacts.submission_bundle)
    if file.is_dir() or not file.suffix:
        file /= "submission.json"
    if file.suffix != ".json":
        raise UserError(f"A submission is JSON, and cannot be {file}. End artifacts.submission_bundle in .json.")
    _require_replaceable(file, "submission", "artifacts.submission_bundle")
    return declared, outputs, file


def scored_study(outputs: Path) -> StudyRecord:
    config = last_study(outputs)
    if config.studies[STUDY].tuning is not None:
        raise UserError(f"The last run in {outputs} was tuned. Name its winner in the config, and run that.")
    study = plan_study(config, STUDY).record
    if not is_scored(Layout(outputs).store, study):
        raise UserError(f"The samples in {outputs} are not all scored. Run `care-eval metrics` first.")
    return study


def _last_config(outputs: Path) -> Path:
    """The config of the last run in that folder, if it is still there, or else the usual one."""
    with suppress(DamagedFile, KeyError, TypeError):
        if (path := Path(read_json(outputs / _LAST_CONFIG)["config"])).is_file():
            return path
    if not _USUAL_CONFIG.is_file():
        raise UserError(f"There is no {_USUAL_CONFIG} here, and no run from a config in {outputs}. Give --config.")
    return _USUAL_CONFIG


def _metrics_file(declared: ModelConfig) -> Path | None:
    if declared.artifacts.metrics_path is None:
        return None
    path = _local_path(declared.artifacts.metrics_path)
    return path if path.suffix == ".json" else path / "metrics.json"
