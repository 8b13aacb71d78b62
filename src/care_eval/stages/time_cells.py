"""Timing a prompt set's cells against each other, in one job on one device."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from care_eval.decoding.costs import Stopwatch
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.events import log
from care_eval.models.generators import Generator, load_generator
from care_eval.models.resources import gpu_turn
from care_eval.planning.plan import TimingJob
from care_eval.stages.listings import generated_for, prompts_of
from care_eval.store.manifests import write_manifest
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import Cell
from care_eval.study.layout import Layout
from care_eval.tasks.prompts import Prompt


def time_cells(layout: Layout, job: TimingJob, manifest: Path) -> None:
    """The manifest holds every measurement. A job that was killed starts again: its device may be another."""
    store = layout.store
    prompts, cells = prompts_of(job, store).prompts, generated_for(job, store).cells
    with gpu_turn(job.prompts.model.source is not None):
        generator = load_generator(job.prompts, store, max(len(prompt.prefix_ids) for prompt in prompts))
        runs = [
            {"samples_file": store.relative(store.samples(cell)), **run}
            for cell, run in timed_rounds(generator, cells, prompts, job.timing.rounds, job.timing.batch_size)
        ]
    device = generator.runtime["device"]
    if device.startswith("cpu"):
        device += f", {torch.get_num_threads()} threads"
    write_manifest(manifest, store, [], {"device": device, "batch_size": job.timing.batch_size, "runs": runs})


def timed_rounds(
    generator: Generator, cells: Sequence[Cell], prompts: Sequence[Prompt], rounds: int, batch_size: int
) -> Iterator[tuple[Cell, dict[str, Any]]]:
    """The seconds are per sample. Each round starts with another cell, so that none always follows the same one."""
    procedures, supply = {cell.key: procedure_of(cell.strategy) for cell in cells}, cycle(prompts)
    wait = torch.accelerator.synchronize if torch.accelerator.is_available() else lambda: None
    # Round 0 is the warm-up.
    for number in range(rounds + 1):
        log.info("Round %d of %d.", number, rounds)
        batch = list(islice(supply, batch_size))
        for cell in islice(cycle(cells), number, number + len(cells)):
            whole, model = Stopwatch(wait), Stopwatch(wait)
            settings = DecodeSettings(cell.prompts.generate_tokens, cell.steps, **cell.axes)
            noise = Noise(cell.prompts.seed, [prompt.prompt_id for prompt in batch])
            ids = [prompt.prefix_ids for prompt in batch]
            decoded = whole.timed(generate)(model.on(generator.denoiser), ids, procedures[cell.key], settings, noise)
            texts = map(generator.detokenizer.continuation, ids, decoded.tokens.tolist())
            run = {"round": number, "seconds": whole.seconds / batch_size, "model_seconds": model.seconds / batch_size}
            run |= {"nfe": fmean(decoded.nfe.tolist()), "text_tokens": fmean(kept for _, kept in texts)}
            rates = generator.denoiser.rates
            if number:
                yield cell, run | {"flops": rates and fmean(decoded.work.flops(rates))}
