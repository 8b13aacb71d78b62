"""What `--config model_config.json` does to `run` and `metrics`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from care_eval.errors import UserError
from care_eval.planning.plan import plan_study
from care_eval.planning.registry import Registry
from care_eval.runner.last_study import STUDY, last_study
from care_eval.store.files import DamagedFile, is_stamped, json_bytes, read_json, write_json
from care_eval.store.ownership import Ledger, refuse_unless
from care_eval.study.fingerprints import absolute
from care_eval.study.layout import Layout
from care_eval.study.strategies import parse_strategy
from care_eval.study.tasks import TASKS
from care_eval.verify.submissions.document import ModelConfig, StrategySection, read_model_config

if TYPE_CHECKING:
    from care_eval.verify.submissions.document import Contradiction

DEFAULT_OUTPUTS, DEFAULT_CONFIG = Path("outputs"), Path("model_config.json")
_LAST_CONFIG = "last_config.json"
_CONFIG_KEY_OF = {
    "model": "model.checkpoint_id",
    "strategy": "strategy.name",
    "steps": "evaluation.steps_sweep",
    "nfe": "evaluation.steps_sweep",
    "unmask_temp": "evaluation.unmask_temp_sweep",
    "seeds": "evaluation.seeds",
    "tasks": "evaluation.tasks",
}
_OF_A_TASK = ("prefix_tokens", "generate_tokens", "samples", "data")


def apply_config(arguments: Namespace) -> ModelConfig | None:
    """Reads the config, if there is one, and fills in the folder and the scorers that no flag gave."""
    if arguments.config is None:
        arguments.outputs = arguments.outputs or DEFAULT_OUTPUTS
        return None
    for flag, key in _CONFIG_KEY_OF.items():
        if getattr(arguments, flag, None) is not None:
            raise UserError(f"--{flag} cannot be given with --config. Set {key} in {arguments.config}.")
    declared = read_model_config(arguments.config)
    arguments.outputs = arguments.outputs or local_path(declared.artifacts.raw_outputs_path)
    for role in ("evaluator", "featurizer"):
        setattr(arguments, role, getattr(arguments, role) or getattr(declared.evaluation, role))
    if (metrics := _metrics_file(declared)) is not None:
        require_replaceable(metrics, "metrics", "artifacts.metrics_path")
    return declared


def local_path(text: str) -> Path:
    return Path(absolute(text) if text.startswith("~") else text)


def require_replaceable(file: Path, kind: str, setting: str) -> None:
    """A path from a config may only replace what the same command wrote."""

    def is_of_kind(old: Path) -> bool:
        return old.is_file() and is_stamped(old) and read_json(old).get("kind") == kind

    refuse_unless(is_of_kind, file, f"exists, and is no {kind} file of care-eval. Move it, or change {setting}.")


def flags_per_task(declared: ModelConfig, arguments: Namespace, registry: Registry) -> Iterator[Namespace]:
    """The flags of `care-eval run` that say what the config does. A flag that was given goes before it."""
    evaluation, key = declared.evaluation, "model.checkpoint_id"
    try:
        registry.resolve(registry.portable(declared.model.checkpoint_id))
        key = "evaluation.baselines"
        strategies = [registry.strategies.canonical(name).text for name in evaluation.baselines]
        key = "strategy"
        strategies.append(_with_fraction(declared.strategy, registry))
    except UserError as error:
        raise UserError(f"{arguments.config}: {key}: {error}") from None
    if arguments.data is not None and len({task.name for task in evaluation.tasks}) > 1:
        raise UserError(f"--data replaces the corpus of one task. Give each task its own `data` in {arguments.config}.")
    grid: dict[str, object] = {"model": [declared.model.checkpoint_id], "strategy": strategies}
    grid |= {"steps": evaluation.steps_sweep, "unmask_temp": evaluation.unmask_temp_sweep}
    has_shots = any(TASKS[task.name].has_shots for task in evaluation.tasks)
    for task in evaluation.tasks:
        own = {name: getattr(task, name) for name in _OF_A_TASK if getattr(arguments, name) is None}
        own |= {"shots": None} if has_shots and not TASKS[task.name].has_shots else {}
        yield Namespace(**vars(arguments) | grid | own | {"tasks": [task.name]})


def _with_fraction(strategy: StrategySection, registry: Registry) -> str:
    """A fraction that the strategy cannot take, or that its name sets otherwise, is left to be contradicted."""
    written = parse_strategy(strategy.name)
    if strategy.remasking_fraction is not None and "fraction" in registry.strategies.canonical(written).settings:
        written = written.with_defaults({"fraction": strategy.remasking_fraction})
    return registry.strategies.canonical(written).text


def conclude(declared: ModelConfig, arguments: Namespace) -> None:
    """After a run: writes the metrics, says what the run contradicts, and leaves a trail for a bare `bundle`."""
    from care_eval.verify.bundle import claims_of

    write_json(arguments.outputs / _LAST_CONFIG, {"config": str(arguments.config.resolve())})
    study = plan_study(last_study(arguments.outputs, wait=False), STUDY).record
    claims = claims_of(Layout(arguments.outputs).store, study, declared)
    if (metrics := _metrics_file(declared)) is not None:
        content = {"kind": "metrics", "results": [result.model_dump() for result in claims.results]}
        Ledger.beside(metrics).write(metrics, json_bytes(content))
        print(f"Metrics: {metrics}")
    mention(claims.contradictions)


def mention(contradictions: "tuple[Contradiction, ...]") -> None:
    for contradiction in contradictions:
        print(f"Contradiction: {contradiction}.", file=sys.stderr)


def last_config(outputs: Path) -> Path:
    """The config of the last run in that folder, if it is still there, or else the usual one."""
    with suppress(DamagedFile, KeyError, TypeError):
        if (path := Path(read_json(outputs / _LAST_CONFIG)["config"])).is_file():
            return path
    if not DEFAULT_CONFIG.is_file():
        raise UserError(f"There is no {DEFAULT_CONFIG} here, and no run from a config in {outputs}. Give --config.")
    return DEFAULT_CONFIG


def config_run_time(outputs: Path) -> float:
    """When a run from a config last ended in that folder; 0 if none has."""
    trail = outputs / _LAST_CONFIG
    return trail.stat().st_mtime if trail.is_file() else 0


def _metrics_file(declared: ModelConfig) -> Path | None:
    if declared.artifacts.metrics_path is None:
        return None
    path = local_path(declared.artifacts.metrics_path)
    return path if path.suffix == ".json" else path / "metrics.json"
