"""What a study will cost, and how much of it is stored."""

from collections import defaultdict
from dataclasses import dataclass

from care_eval.decoding.foresight import foreseen_cost, foreseen_steps
from care_eval.planning.demand import (
    most_passes,
    passes_for_schedule,
    searched_share,
    seconds_per_token,
    tokens_per_pass,
)
from care_eval.planning.jobs import Jobs
from care_eval.planning.plan import Plan
from care_eval.stages.reuse import held_samples
from care_eval.store.files import json_if_whole
from care_eval.store.format1 import read_shard
from care_eval.store.samples import known_cell, least_if_unmet
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import Cell

# Compressed Parquet: a token as id and text, GPT-2 XL's two feature vectors, and a cell's footers and traces.
_BYTES_PER_TOKEN, _FEATURE_BYTES, _BYTES_PER_CELL = 4, 12_000, 50_000


@dataclass
class ModelCost:
    cells: int = 0
    stored: int = 0
    nfe: float = 0
    hours: float = 0
    hours_left: float = 0
    rate: str = "stated"


def generation_costs(jobs: Jobs, plan: Plan, use_measured: bool) -> dict[str, ModelCost]:
    """By model. A stated rate takes no credit for passes that the cache saves; a measured one includes them."""
    costs: dict[str, ModelCost] = defaultdict(ModelCost)
    measured = _measured_rates(jobs) if use_measured else {}
    cells = list({cell.key: cell for cell in (_with_steps(jobs, cell) for cell in plan.work)}.values())
    held = held_samples(jobs.layout.store, cells)
    for cell in cells:
        prompts = cell.prompts
        cost = costs[plan.record.labels.get(prompts.setup_key, prompts.model.name)]
        if cell.is_out_of_reach or least_if_unmet(jobs.layout.store, cell) is not None:
            continue
        stated = seconds_per_token(prompts.model, jobs.config.resources), "stated"
        rate, cost.rate = measured.get(prompts.model.key, stated)
        nfe = prompts.expected_samples * _passes(cell)
        run = nfe * (1 + searched_share(cell)) + prompts.expected_samples * passes_for_schedule(cell)
        hours = run * tokens_per_pass(prompts) * rate / 3600
        cost.cells += 1
        cost.nfe += nfe
        cost.hours += hours
        stored, lacking = held[cell.key]
        cost.stored += not lacking
        cost.hours_left += hours * lacking / (stored + lacking)
    return costs


def _with_steps(jobs: Jobs, cell: Cell) -> Cell:
    """A budget often leads to a cell that the study has anyway."""
    if (known := known_cell(jobs.layout.store, cell)) or not cell.limit.is_budget or cell.needs_model:
        return known or cell
    found = foreseen_steps(procedure_of(cell.strategy), cell.prompts.generate_tokens, cell.limit.amount)
    return cell if found is None else cell.at(found.steps)


def _passes(cell: Cell) -> float:
    """For an adaptive strategy or a plug-in, about the most that it can take: a blank model says nothing of that."""
    if cell.strategy.plugin is not None:
        return most_passes(cell)
    procedure, length = procedure_of(cell.strategy), cell.prompts.generate_tokens
    if not cell.limit.is_budget and not procedure.adaptive:
        return foreseen_cost(procedure, length, cell.steps).mean_nfe
    slowest = cell.at(length)
    if procedure.adaptive and not cell.strategy.info.remasks:
        # Such an order commits a token or more at every step.
        return min(most_passes(cell), most_passes(slowest))
    return most_passes(cell)


def store_bytes(jobs: Jobs, plan: Plan) -> float:
    total = 0
    for job in plan.score_shards:
        prompts, features = job.prompts, _FEATURE_BYTES if job.scoring.featurizer.source else 0
        sample = _BYTES_PER_TOKEN * (prompts.prefix_tokens + prompts.generate_tokens) + features
        total += (len(jobs.cells_in(job)) + 2) * (_BYTES_PER_CELL + prompts.expected_samples * sample)
    return total


def _measured_rates(jobs: Jobs) -> dict[str, tuple[float, str]]:
    """Seconds per token by model key, from the jobs of any study on the device that did the most work."""
    work: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for manifest in map(json_if_whole, (jobs.layout.store.root / "manifests" / "generate").rglob("*.json")):
        if manifest.get("seconds") and manifest["nfe"]:
            prompts = read_shard(manifest["shard"]).prompts
            totals = work[prompts.model.key][manifest["device"]]
            totals[0] += manifest["nfe"] * tokens_per_pass(prompts)
            totals[1] += manifest["seconds"]
    busiest = {key: max(devices.items(), key=lambda item: item[1]) for key, devices in work.items()}
    return {key: (seconds / tokens, f"measured on {device}") for key, (device, (tokens, seconds)) in busiest.items()}
