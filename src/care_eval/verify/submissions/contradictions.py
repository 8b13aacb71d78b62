"""Where a config declares one thing and the run shows another."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from care_eval.planning.registry import builtin_models
from care_eval.store.format1 import stored_budget
from care_eval.study.cells import Cell
from care_eval.study.limit import Limit
from care_eval.study.shards import Scoring
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import parse_strategy
from care_eval.verify.submissions.document import (
    Contradiction,
    Evaluation,
    Found,
    Hardware,
    ModelConfig,
    StrategySection,
)

# Sizes are quoted loosely: "7B" has 7.6 billion parameters.
_SIZE_TOLERANCE = 0.2
_NO_GPU = {"", "none", "cpu", "n/a", "na", "no"}
# Words by which two different cards could pass for each other.
_VENDOR_WORDS = {"nvidia", "amd", "gpu", "tesla", "geforce", "rtx", "gb"}

#: Each is a key, its declared value, and what was found instead.
Conflicts = Iterator[tuple[str, Any, str]]
Row = dict[Any, Any]


class ScoredCell(NamedTuple):
    cell: Cell
    scoring: Scoring
    #: Its row of the cells table.
    row: Row


def contradictions_of(
    declared: ModelConfig, runs: list[ScoredCell], found: Found, unmet: Sequence[Row] = ()
) -> tuple[Contradiction, ...]:
    """`unmet` has the budgets that cannot be met. Reads no file, so that it gives the same on any machine."""
    own = [run for run in runs if _is_the_strategy(declared.strategy.name, run.row["strategy"])]
    if len({run.row["strategy"] for run in own}) > 1:
        # The others are baselines at other settings.
        own = [run for run in own if run.row["strategy"] not in declared.evaluation.baselines] or own
    conflicts = [
        *_of_the_models(declared, runs, found),
        *_of_the_strategy(declared.strategy, own, runs),
        *_of_the_grid(declared.evaluation, list(_places(declared.evaluation, own or runs, unmet))),
        *_of_the_sizes(declared.evaluation, own or runs),
        *_of_the_hardware(declared.hardware, found),
        *_of_reproducibility(declared, runs, found),
    ]
    said = (Contradiction(key=key, declared=_shown(value), found=fact) for key, value, fact in conflicts)
    return tuple(dict.fromkeys(said))


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if isinstance(value, str | int) else ", ".join(map(_shown, sorted(set(value))))


def _is_the_strategy(declared: str, run: str) -> bool:
    return parse_strategy(declared).title == parse_strategy(run).title


def _names(declared: str, model: ModelSpec) -> bool:
    """A folder may have moved since, so only its last part can be compared."""
    given = declared.rpartition("=")[2]
    if model.fingerprint is not None or model.adapter is not None:
        return Path(given).name in (model.name, "", "..") or declared.partition("=")[0] == model.name
    entry = builtin_models().get(given)
    if model.source is None:
        return given.lower() in (model.name.lower(), model.family)
    source = given if entry is None else entry.source
    return (source or given).lower() == model.source.lower()


def _of_the_models(declared: ModelConfig, runs: list[ScoredCell], found: Found) -> Conflicts:
    model, used = declared.model, {run.row["model"] for run in runs}
    if not all(_names(model.checkpoint_id, run.cell.prompts.model) for run in runs):
        yield "model.checkpoint_id", model.checkpoint_id, f"the samples are of {_shown(used)}"
    if model.name and model.name.lower() in builtin_models() and used != {model.name.lower()}:
        yield "model.name", model.name, f"that is a known model, and the samples are of {_shown(used)}"
    for count in found.parameters if model.parameter_count_B is not None else ():
        if not math.isclose(model.parameter_count_B or 0, count / 1e9, rel_tol=_SIZE_TOLERANCE):
            yield "model.parameter_count_B", model.parameter_count_B, f"the network has {count / 1e9:.3g} billion"
    for role, run in product(("evaluator", "featurizer"), runs):
        name = getattr(declared.evaluation, role)
        if name is not None and run.row[role] and not _names(name, getattr(run.scoring, role)):
            yield f"evaluation.{role}", name, f"the scores are by {run.row[role]}"


def _settings(text: str, cell: Cell) -> dict[str, Any]:
    return replace(parse_strategy(text), plugin=cell.strategy.plugin).settings


def _of_the_strategy(strategy: StrategySection, own: list[ScoredCell], runs: list[ScoredCell]) -> Conflicts:
    if not own:
        yield "strategy.name", strategy.name, f"the cells are of {_shown(run.row['strategy'] for run in runs)}"
        return
    fraction = strategy.remasking_fraction
    for run in {run.row["strategy"]: run for run in own}.values():
        name, settings = run.row["strategy"], run.cell.strategy.settings
        ignored = {} if fraction is None else {"fraction": None}
        if (dial := run.cell.strategy.dial) and not run.row.get("by_steps", True):
            # A budget may set a dial that the config leaves open.
            ignored |= {} if dial.setting in dict(parse_strategy(strategy.name).written) else {dial.setting: None}
        if _settings(strategy.name, run.cell) | ignored != settings | ignored:
            yield "strategy.name", strategy.name, f"the cells are of {name}"
        if fraction is not None and "fraction" in settings and settings["fraction"] != fraction:
            yield "strategy.remasking_fraction", fraction, f"the cells have {settings['fraction']}"
        elif fraction and "fraction" not in settings:
            yield "strategy.remasking_fraction", fraction, f"{name} has no such setting"
    remasked = any(run.row["remasks"] for run in own)
    if fraction is not None and own[0].cell.strategy.remasks and bool(fraction) != remasked:
        yield "strategy.remasking_fraction", fraction, "tokens were remasked" if remasked else "nothing was remasked"

    # Beside a pass a step, one more fills what the last step remasked.
    costliest = max((run.row for run in own), key=lambda row: row["nfe_max"] - row["steps"])
    extra, stated = costliest["nfe_max"] > costliest["steps"] + 1, strategy.extra_forward_pass_per_step
    # A rule's passes cannot be seen where the canvas always filled early.
    hidden = not extra and own[0].cell.strategy.info.remasks and all(run.row["saturated"] for run in own)
    if stated is not None and stated != extra and not hidden:
        fact = f"{costliest['nfe_max']} passes were counted in {costliest['steps']} steps"
        yield "strategy.extra_forward_pass_per_step", stated, fact


class _Place(NamedTuple):
    """A place in the declared grid."""

    strategy: str
    task: str
    limit: Limit
    unmask_temp: float
    seed: int


def _places(evaluation: Evaluation, runs: list[ScoredCell], unmet: Sequence[Row]) -> Iterator[_Place]:
    """A cell may fill several. To a config without budgets, each cell stands at its steps."""
    has_budgets = evaluation.nfe_sweep or evaluation.flops_sweep
    for _, _, row in runs:
        served = [(row["strategy"], Limit("steps", row["steps"]))] if not has_budgets or row["by_steps"] else []
        if has_budgets:
            served += zip(row["budget_strategies"], map(stored_budget, row["budgets"]), strict=True)
        yield from (_Place(name, row["task"], limit, row["unmask_temp"], row["seed"]) for name, limit in served)
    titles = {run.cell.strategy.title for run in runs} if has_budgets else set()
    for row, seed in product(unmet, evaluation.seeds):
        if parse_strategy(row["strategy"]).title in titles:
            yield _Place(row["strategy"], row["task"], stored_budget(row["budget"]), row["unmask_temp"], seed)


def _of_the_grid(evaluation: Evaluation, places: list[_Place]) -> Conflicts:
    tasks, limits = {task.name for task in evaluation.tasks}, {place.limit for place in places}
    sweeps: dict[str, tuple[Collection[Any], set[Any]]] = {"tasks": (tasks, {place.task for place in places})}
    for unit, amounts in evaluation.limits.items():
        sweeps[f"{unit}_sweep"] = amounts, {limit.amount for limit in limits if limit.unit == unit}
    sweeps["unmask_temp_sweep"] = evaluation.unmask_temp_sweep, {place.unmask_temp for place in places}
    sweeps["seeds"] = evaluation.seeds, {place.seed for place in places}
    unlike = {key: (levels, found) for key, (levels, found) in sweeps.items() if set(levels) != found}
    for key, (levels, found) in unlike.items():
        yield f"evaluation.{key}", levels or "empty", f"the cells have {_shown(found) or 'none'}"
    expected = len(tasks) * len(limits) * len(evaluation.unmask_temp_sweep) * len(evaluation.seeds)
    for strategy, present in Counter(place.strategy for place in dict.fromkeys(places)).items():
        if present < expected and not unlike:
            yield "evaluation", f"a grid of {expected} cells", f"{strategy} has {present} of them"


def _of_the_sizes(evaluation: Evaluation, runs: list[ScoredCell]) -> Conflicts:
    for task in evaluation.tasks:
        of_task = [run for run in runs if run.row["task"] == task.name]
        sizes = {"generate_tokens": "generate_tokens", "samples": "n"}
        sizes |= {"prefix_tokens": "prefix_tokens"} if any(run.row["evaluator"] for run in of_task) else {}
        for key, column in sizes.items():
            value, present_sizes = getattr(task, key), {run.row[column] for run in of_task}
            if value is not None and of_task and value not in present_sizes:
                yield f"evaluation.tasks.{task.name}.{key}", value, f"the cells have {_shown(present_sizes)}"


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(\d)\s+gb", r"\1gb", name.lower()))) - _VENDOR_WORDS


def _same_card(declared: str, device: str) -> bool:
    """A driver's name may say more than a person does ("A100-SXM4-80GB") or less ("H200")."""
    return _words(declared) <= _words(device) or _words(device) <= _words(declared)


def _same_version(declared: str, versions: Iterable[str]) -> bool:
    """A version is compared as far as it is declared: 2.13 stands for 2.13.0+cpu."""
    parts = re.split(r"[.+]", declared.strip().removeprefix("v"))
    return all(all(a == b for a, b in zip(parts, re.split(r"[.+]", version), strict=False)) for version in versions)


def _of_the_hardware(hardware: Hardware, found: Found) -> Conflicts:
    gpus, where = [device for device in found.devices if device != "cpu"], f"it ran on {_shown(found.devices)}"
    if (card := hardware.gpu_type) is not None:
        names_none = card.strip().lower() in _NO_GPU
        # Apple's devices are all recorded as mps.
        fits = [device == "mps" or (device != "cpu" and _same_card(card, device)) for device in found.devices]
        if bool(gpus) if names_none else not all(fits):
            yield "hardware.gpu_type", card, where
    if hardware.num_gpus is not None and bool(hardware.num_gpus) != bool(gpus):
        yield "hardware.num_gpus", hardware.num_gpus, where
    if (cuda := hardware.cuda_version) is not None and cuda.strip().lower() not in _NO_GPU:
        if not set(gpus) - {"mps"}:
            yield "hardware.cuda_version", cuda, where
        elif not _same_version(cuda, found.cuda_versions):
            yield "hardware.cuda_version", cuda, f"torch used CUDA {_shown(found.cuda_versions)}"
    torch = found.libraries.get("torch", ())
    if hardware.torch_version and not _same_version(hardware.torch_version, torch):
        yield "hardware.torch_version", hardware.torch_version, f"it ran with {_shown(torch)}"


def _of_reproducibility(declared: ModelConfig, runs: list[ScoredCell], found: Found) -> Conflicts:
    seed, seeds = declared.reproducibility.random_seed, {run.row["seed"] for run in runs}
    if seed is not None and seed not in seeds:
        yield "reproducibility.random_seed", seed, f"all noise comes from the seeds {_shown(seeds)}"
    if declared.reproducibility.deterministic and max(len(found.devices), len(found.dtypes)) > 1:
        mixed = f"{_shown(found.devices)} in {_shown(found.dtypes)}"
        yield "reproducibility.deterministic", True, f"the samples mix {mixed}, which round differently"
