"""Finding the steps that each of a shard's budgets affords, and recording them."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from statistics import fmean

import torch

from care_eval.decoding.budgets import PILOT_SAMPLES, Cost, affordable_steps, count_passes, fewest_steps
from care_eval.decoding.cache import PassCache
from care_eval.decoding.noise import Noise
from care_eval.decoding.procedures import Procedure, Twin, generate, kept_inputs
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.models.generators import Generator, block_size_of
from care_eval.stages.failures import Failures
from care_eval.stages.job import log
from care_eval.store.locks import locked
from care_eval.store.samples import FoundSteps, least_if_unmet, save_steps, save_unmet, stored_steps
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import Cell
from care_eval.study.layout import StorePaths
from care_eval.study.shards import Shard
from care_eval.tasks.prompts import Prompt


def find_steps(
    shard: Shard,
    prompts: Sequence[Prompt],
    store: StorePaths,
    model: Callable[[], AbstractContextManager[Generator]],
    batch_size: int | None,
    before_waiting: Callable[[], None],
    failures: Failures,
) -> list[FoundSteps]:
    """The model is loaded only if a strategy's count depends on it.

    Budgets that cannot be met are left out, and so are those of the `failures`.
    """
    found = []
    # A strategy's budgets try many of the same steps.
    measured: dict[Hashable, Cost] = {}
    for cell in (cell for cell in shard.budget_cells if cell not in failures):
        with locked(store.lock(cell.key), cell.stem, before_waiting), ExitStack() as held, failures.of(cell):
            generator = cache(lambda: held.enter_context(model()))
            pilot = _of_every_length(prompts) if cell.limit.unit == "flops" else prompts[:PILOT_SAMPLES]
            if stored_steps(store, cell) is None and least_if_unmet(store, cell) is None:
                _search(cell, pilot, generator, store, batch_size, measured)
            found.append(stored_steps(store, cell))
    return [each for each in found if each is not None]


def _of_every_length(prompts: Sequence[Prompt]) -> list[Prompt]:
    """FLOPs grow with the prompt, so the pilot takes the middle one of each of its equal shares by length."""
    ranked, size = sorted(prompts, key=lambda prompt: len(prompt.prefix_ids)), min(PILOT_SAMPLES, len(prompts))
    return [ranked[(2 * place + 1) * len(ranked) // (2 * size)] for place in range(size)]


def _search(
    cell: Cell,
    pilot: Sequence[Prompt],
    generator: Callable[[], Generator],
    store: StorePaths,
    batch_size: int | None,
    measured: dict[Hashable, Cost],
) -> None:
    strategy, budget, axes = cell.strategy, cell.limit.amount, cell.axes
    length = cell.prompts.generate_tokens
    procedure, by_flops = procedure_of(strategy), cell.limit.unit == "flops"

    def measure(each: Procedure, steps: int) -> Cost:
        # A twin's search also runs the strategy that it controls for.
        key = strategy, each is procedure, *axes.values(), by_flops, steps
        if key not in measured:
            measured[key] = run_pilot(each, steps)
        return measured[key]

    def run_pilot(procedure: Procedure, steps: int) -> Cost:
        rates = generator().denoiser.rates
        if by_flops and rates is None:
            raise UserError(f"The FLOPs of {cell.prompts.model.name}'s kind of network are not counted. Give it nfe.")
        fitting, runs = generator().fitting(2 * steps, kept=kept_inputs(procedure)), []
        size = batch_size or fitting.batch_size
        for batch in (pilot[start : start + size] for start in range(0, len(pilot), size)):
            noise = Noise(cell.prompts.seed, [prompt.prompt_id for prompt in batch])
            settings, ids = DecodeSettings(length, steps, **axes), [prompt.prefix_ids for prompt in batch]
            runs.append(generate(generator().denoiser, ids, procedure, settings, noise, cache=PassCache(fitting[1])))
        log.info("%s at %d steps: %d passes run to count.", strategy, steps, sum(run.passes_run for run in runs))
        cost = Cost.of(torch.cat([run.nfe for run in runs]), torch.cat([run.steps_used for run in runs]))
        return cost._replace(mean_flops=fmean(f for run in runs for f in run.work.flops(rates)) if rates else 0)

    block = block_size_of(cell.prompts.model, store)
    on_model = measure if cell.needs_model or block else None
    found = affordable_steps(procedure, length, budget, on_model, by_flops, block)
    limit = f"{cell.limit.amount_text} {cell.limit.unit_text}"
    if found is None:
        # A twin has no steps where the strategy that it controls for has none.
        limiting, steps = (
            procedure.policy if isinstance(procedure, Twin) else procedure,
            fewest_steps(procedure, length, block),
        )
        least = on_model(limiting, steps) if on_model else count_passes(limiting, length, steps)
        log.info("%s takes more than %s even with its fewest steps.", strategy, limit)
        save_unmet(store, cell, least.mean_flops if by_flops else least.mean_nfe)
    else:
        log.info("%s affords %d steps within %s.", strategy, found.steps, limit)
        save_steps(store, cell, *found)
