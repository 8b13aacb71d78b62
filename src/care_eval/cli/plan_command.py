"""`care-eval plan`."""

from argparse import Namespace
from collections import defaultdict
from dataclasses import replace

import torch
from tabulate import tabulate

from care_eval.analysis.budgets import UNMET
from care_eval.decoding.budgets import affordable_steps
from care_eval.errors import UserError
from care_eval.planning.config_file import DEFAULT_CONFIG, read_config_file
from care_eval.planning.demand import RATED_GB
from care_eval.planning.jobs import Jobs
from care_eval.planning.plan import Plan
from care_eval.report.wording import cell_text
from care_eval.runner.last_study import last_study
from care_eval.stages.estimate import generation_costs, store_bytes
from care_eval.strategies.building import method_of
from care_eval.study.bounds import MAX_BUDGET
from care_eval.study.cells import Cell
from care_eval.study.limit import Limit
from care_eval.study.strategies import AUTOREGRESSIVE, strategy_rank


def execute(arguments: Namespace) -> None:
    rate = arguments.tokens_per_second
    if rate is not None and not 0 < rate < float("inf"):
        raise UserError(f"--tokens_per_second must be above 0, but it is {rate}.")
    if not all(1 <= budget <= MAX_BUDGET for budget in arguments.nfe or ()):
        raise UserError(f"--nfe takes budgets from 1 to {MAX_BUDGET}.")
    if arguments.outputs is None:
        config = read_config_file(arguments.configfile or DEFAULT_CONFIG)
    else:
        config = last_study(arguments.outputs, wait=False).model_copy(update={"outputs": str(arguments.outputs)})
    if rate is not None:
        config = config.model_copy(
            update={"resources": config.resources.model_copy(update={"tokens_per_second": rate})}
        )
    # Counting runs on tiny tensors, where more threads only wait for each other.
    torch.set_num_threads(1)
    jobs = Jobs(config, faults={})
    plan = jobs.plan(arguments.study or jobs.default_study)
    print(_costs(jobs, plan, use_measured=rate is None), *_budgets(plan, arguments.nfe), sep="\n\n")


def _costs(jobs: Jobs, plan: Plan, use_measured: bool) -> str:
    costs = generation_costs(jobs, plan, use_measured)
    rows = [[name, c.cells, c.stored, round(c.nfe), c.hours, c.hours_left, c.rate] for name, c in costs.items()]
    rows.append(["all", *(sum(column) for column in list(zip(*rows, strict=True))[1:-1]), ""])
    headers = ["model", "cells", "stored", "NFE", "GPU-hours", "left", "rate"]
    scoring = [jobs.demand(job) for job in plan.score_shards]
    models = [model for job in plan.score_shards for model in (job.prompts.model, *jobs.demand(job).models)]
    sizes = {model.source: model.memory_gb for model in models if model.on_hub}
    unknown = sum(size is None for size in sizes.values())
    downloads = f"{sum(filter(None, sizes.values())):.1f} GB of models"
    downloads += f" besides {unknown} of unknown size" if unknown else ""
    lines = [
        f"Study {plan.record.name}: {rows[-1][1]} cells, in {len(plan.shards)} generation "
        f"and {len(scoring)} scoring jobs.\n",
        tabulate(rows, headers, intfmt=",", floatfmt=".2f", disable_numparse=[0]),
        "\nNFE is counted over all samples; for an adaptive strategy or a plug-in it is about the most.\n"
        f"The stated rate is {jobs.config.resources.tokens_per_second:g} tokens a "
        f"second for a {RATED_GB} GB model, with no credit for passes that the cache saves.",
        f"Scoring adds about {sum(demand.seconds for demand in scoring) / 3600:.2f} GPU-hours at that rate.",
        f"Disk: about {store_bytes(jobs, plan) / 1e9:.2f} GB of results, and {downloads}.",
    ]
    if any(cell.prompts.model.has_blocks for cell in plan.work):
        lines.append("A block-diffusion model is costed as one without blocks, so its real passes can differ.")
    return "\n".join(lines + plan.remarks)


def _budgets(plan: Plan, given: list[int] | None) -> list[str]:
    """The study's own budgets, each for the strategies that have it; or those given, for all."""
    cells = [cell for cell in plan.work if cell.strategy.name != AUTOREGRESSIVE]
    own = [cell for cell in cells if cell.limit.is_budget]
    budgeted = [replace(cell, limit=Limit("nfe", budget)) for cell in cells for budget in given] if given else own
    tables = []
    for length in sorted({cell.prompts.generate_tokens for cell in budgeted}):
        found = defaultdict(list)
        for cell in (cell for cell in budgeted if cell.prompts.generate_tokens == length):
            found[cell.strategy.text, cell.limit].append(cell)
        names, budgets = (
            sorted({name for name, _ in found}, key=strategy_rank),
            sorted({limit for _, limit in found}, key=lambda limit: limit.amount),
        )
        rows = [[name, *(_entry(found[name, budget]) for budget in budgets)] for name in names]
        table = tabulate(rows, ["strategy", *map(str, budgets)], disable_numparse=True)
        tables.append(f"Steps that a budget affords for {length} tokens, with the passes spent:\n\n{table}")
    if {cell.prompts.model.has_blocks for cell in budgeted} == {True, False}:
        tables.append("A block-diffusion model gets other steps, which its jobs find.")
    return tables


def _entry(cells: list[Cell]) -> str:
    """Of one strategy and budget."""
    if (cell := next((cell for cell in cells if not cell.needs_model), None)) is None:
        return "needs the model" if cells else "-"
    found = affordable_steps(method_of(cell.strategy), cell.prompts.generate_tokens, cell.limit.amount)
    if found is None:
        return UNMET
    return f"{found.steps} ({cell_text('nfe', found.nfe)}{', saturated' if found.saturated else ''})"
