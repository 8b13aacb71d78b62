"""The commands to try before a run: what it will cost, and whether the machine and the model are sound."""

import math
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from tabulate import tabulate

from care_eval.decoding.foresight import foreseen_steps
from care_eval.errors import UserError
from care_eval.models.devices import describe_device, find_device, free_bytes, generation_dtype
from care_eval.models.downloads import download_model, require_adapter
from care_eval.models.generators import open_model, placement
from care_eval.planning.checkpoints import is_autoregressive, read_config
from care_eval.planning.config_file import DEFAULT_CONFIG, read_config_file, read_yaml
from care_eval.planning.demand import RATED_GB
from care_eval.planning.jobs import Jobs
from care_eval.planning.plan import Plan
from care_eval.planning.registry import Registry
from care_eval.runner.last_study import last_study
from care_eval.stages.estimate import generation_costs, store_bytes
from care_eval.store.hub import cache_space, require_access
from care_eval.strategies.building import procedure_of
from care_eval.study.bounds import MAX_BUDGET
from care_eval.study.cells import Cell
from care_eval.study.limit import UNMET, Limit
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import AUTOREGRESSIVE, strategy_rank

#: Each is a topic, and what was found about it.
Checkup = Iterator[tuple[str, str]]

_GATED = ("llama-3-8b",)
_SLURM_SECONDS = 15


def plan_command(
    configfile: Path,
    study: str = "",
    nfe: Sequence[int] = (),
    tokens_per_second: float | None = None,
    outputs: Path | None = None,
) -> None:
    if not all(1 <= budget <= MAX_BUDGET for budget in nfe):
        raise UserError(f"--nfe takes budgets from 1 to {MAX_BUDGET}.")
    if tokens_per_second is not None and not 0 < tokens_per_second < math.inf:
        raise UserError(f"--tokens_per_second must be above 0, but it is {tokens_per_second}.")
    config = last_study(outputs, wait=False) if outputs else read_config_file(configfile)
    rate = {"tokens_per_second": tokens_per_second} if tokens_per_second else {}
    given = {"outputs": str(outputs)} if outputs else {}
    config = config.model_copy(update={"resources": config.resources.model_copy(update=rate), **given})
    # Counting runs on tiny tensors, where more threads only wait for each other.
    torch.set_num_threads(1)
    study = study or config.default_study or next(iter(config.studies))
    if study in config.studies:
        config = config.model_copy(update={"studies": {study: config.studies[study]}})
    jobs = Jobs(config, faults={})
    plan = jobs.plan(study)
    print(_costs(jobs, plan, use_measured=not rate), *_budgets(plan, nfe), sep="\n\n")


def _costs(jobs: Jobs, plan: Plan, use_measured: bool) -> str:
    costs = generation_costs(jobs, plan, use_measured)
    rows = [[name, c.cells, c.stored, round(c.nfe), c.hours, c.hours_left, c.rate] for name, c in costs.items()]
    rows.append(["all", *(sum(column) for column in list(zip(*rows, strict=True))[1:-1]), ""])
    headers = ["model", "cells", "stored", "NFE", "GPU-hours", "left", "rate"]
    generation = [jobs.demand(job) for job in jobs.generation(plan.record.name)]
    scoring = [jobs.demand(job) for job in plan.score_shards]
    models = [model for job in plan.score_shards for model in (job.prompts.model, *jobs.demand(job).models)]
    sizes = {model.source: model.memory_gb for model in models if model.on_hub}
    unknown = sum(size is None for size in sizes.values())
    downloads = f"{sum(filter(None, sizes.values())):.1f} GB of models"
    if unknown:
        downloads += f" besides {unknown} of unknown size"
    lines = [
        f"Study {plan.record.name}: {rows[-1][1]} cells, in {len(generation)} generation "
        f"and {len(scoring)} scoring jobs.\n",
        tabulate(rows, headers, intfmt=",", floatfmt=".2f", disable_numparse=[0]),
        "\nNFE is counted over all samples; for an adaptive strategy or a plug-in it is about the most.\n"
        f"The stated rate is {jobs.config.resources.tokens_per_second:g} tokens a "
        f"second for a {RATED_GB} GB model, with no credit for passes that the cache saves.",
        f"At that rate the longest generation job takes up to {max(job.seconds for job in generation) / 3600:.2f} "
        f"hours, and scoring adds about {sum(job.seconds for job in scoring if job.weights_gb) / 3600:.2f} GPU-hours.",
        f"Disk: about {store_bytes(jobs, plan) / 1e9:.2f} GB of results, and {downloads}.",
    ]
    if any(cell.searched_dial for cell in plan.work):
        lines.append("The hours include the search of each open dial, whose passes are no part of NFE.")
    if any(cell.prompts.model.has_blocks for cell in plan.work):
        lines.append("A block-diffusion model is costed as one without blocks, so its real passes can differ.")
    return "\n".join(lines + plan.remarks)


def _budgets(plan: Plan, given: Sequence[int]) -> list[str]:
    """The study's own budgets, each for the strategies that have it; or those given, for all."""
    cells = [cell for cell in plan.work if cell.strategy.name != AUTOREGRESSIVE]
    own = [cell for cell in cells if cell.limit.is_budget]
    budgeted = [replace(cell, limit=Limit("nfe", budget)) for cell in cells for budget in given] if given else own
    tables = []
    for length in sorted({cell.prompts.generate_tokens for cell in budgeted}):
        found = defaultdict(list)
        for cell in (cell for cell in budgeted if cell.prompts.generate_tokens == length):
            found[cell.strategy.text, cell.limit].append(cell)
        names = sorted({name for name, _ in found}, key=strategy_rank)
        budgets = sorted({limit for _, limit in found}, key=lambda limit: limit.amount)
        rows = [[name, *(_steps_text(found[name, budget]) for budget in budgets)] for name in names]
        table = tabulate(rows, ["strategy", *map(str, budgets)], disable_numparse=True)
        tables.append(f"Steps that a budget affords for {length} tokens, with the passes spent:\n\n{table}")
    if {cell.prompts.model.has_blocks for cell in budgeted} == {True, False}:
        tables.append("A block-diffusion model gets other steps, which its jobs find.")
    return tables


def _steps_text(cells: list[Cell]) -> str:
    """What the cells of one strategy and budget get, as far as that can be found without their model."""
    if not cells:
        return "-"
    if all(cell.is_out_of_reach for cell in cells):
        return UNMET
    if dial := cells[0].searched_dial:
        return f"{cells[0].prompts.generate_tokens} (jobs find {dial.setting})"
    if (cell := next((cell for cell in cells if not cell.needs_model), None)) is None:
        return "needs the model"
    found = foreseen_steps(procedure_of(cell.strategy), cell.prompts.generate_tokens, cell.limit.amount)
    if found is None:
        return UNMET
    passes = f"{found.nfe:.1f}".removesuffix(".0")
    return f"{found.steps} ({passes}{', saturated' if found.saturated else ''})"


def doctor_command(model: str | None = None, plugin: Sequence[str] = (), configfile: Path | None = None) -> None:
    if configfile or (DEFAULT_CONFIG.is_file() and "studies" in read_yaml(DEFAULT_CONFIG)):
        config = read_config_file(configfile or DEFAULT_CONFIG)
        registry = Registry(config.models, plugins=[*config.plugins, *plugin])
    else:
        registry = Registry(plugins=plugin)
    for topic, finding in _machine(registry) if model is None else _model(registry.resolve(model)):
        print(f"{topic + ':':11}{finding}", flush=True)


def _machine(registry: Registry) -> Checkup:
    device = find_device()
    yield "Device", f"{describe_device(device)}, {generation_dtype(device)}, {free_bytes(device) / 1e9:.1f} GB free"
    if device.type == "cpu":
        yield "Note", "No GPU: small models only. An 8B model needs a GPU of 24 GB, and the paper's scorers 32 GB."
    folder, free = cache_space()
    here = shutil.disk_usage(Path.cwd()).free / 1e9
    yield "Disk", f"{here:.0f} GB free here, and {free:.0f} GB for downloads in {folder}"
    for model in map(registry.resolve, _GATED):
        try:
            if model.on_hub:
                require_access(str(model.source), model.revision)
            yield "Access", f"{model.name} is available"
        except UserError as error:
            yield "Access", str(error)
    yield "Slurm", _slurm()


def _slurm() -> str:
    if shutil.which("sbatch") is None or shutil.which("sinfo") is None:
        return "not installed, so jobs run on this machine"
    try:
        command = ["sinfo", "--noheader", "--format", "%P (%a, GPUs: %G)"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_SLURM_SECONDS)
    except subprocess.TimeoutExpired:
        return f"installed, but the controller gave no answer in {_SLURM_SECONDS} s"
    if answer.returncode:
        return f"installed, but sinfo failed: {' '.join(answer.stderr.split())}"
    return "partitions " + ", ".join(answer.stdout.replace("(null)", "none").splitlines())


def _model(model: ModelSpec) -> Checkup:
    if model.source is None:
        yield "Model", f"{model.name} is built in: it has no weights or tokens that could be loaded wrongly"
        return
    require_adapter(model)
    # These import transformers, which `plan` and the check of a machine do not need.
    from care_eval.models.checkpoint import Checkpoint
    from care_eval.models.diagnosis import diagnose

    folder = download_model(model, None)
    if model.family == "auto" and is_autoregressive(read_config(folder)):
        model = model.as_autoregressive()
    opened = open_model(model, None)
    yield "Model", f"{model.name}, of the family {opened.family_name}, in {folder}"
    if model.adapter is not None:
        yield "Adapter", f"{model.adapter}, merged into it"
    device, dtype = placement(model)
    denoiser = opened.load(device, dtype)
    causal, framing = opened.family_name == "autoregressive", opened.framing
    if isinstance(opened, Checkpoint):
        attention = "" if causal else ", attention is bidirectional"
        yield "Loaded", f"on {describe_device(device)} in {dtype}: all tensors fit, logits are finite{attention}"
        if opened.uses_chat:
            yield "Chat", repr(opened.codec.decode(opened.codec.encode_chat("QUESTION", model.chat_format)))
    mask = "" if causal or not denoiser.has_masks else f"mask {framing.mask_id}, "
    ends = sorted(opened.codec.stop_ids)
    yield "Tokens", f"{mask}start {list(framing.before)}, end {ends}, logits {'' if framing.shift else 'not '}shifted"
    diagnosis = diagnose(opened, denoiser)
    yield "Recovered", f"{diagnosis.recovered} of {diagnosis.hidden} hidden tokens of a known text"
    if opened.note:
        yield "Warning", opened.note
    for warning in diagnosis.warnings:
        yield "Warning", warning
