"""The canary: one short job that tries, on a real node, what a study's jobs will need."""

import math
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import describe_error
from care_eval.events import log
from care_eval.metrics.sandbox import require_sandbox
from care_eval.metrics.scorers import Scorers
from care_eval.models.devices import accelerator, describe_device, release_memory, within_memory, working_device
from care_eval.models.generators import load_generator
from care_eval.planning.demand import tokens_per_pass
from care_eval.runner.canary import Canary, Probe
from care_eval.store.files import write_json
from care_eval.store.locks import native_lock, take
from care_eval.strategies.building import procedure_of
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import Scoring
from care_eval.study.strategies import AUTOREGRESSIVE, BASELINE, parse_strategy
from care_eval.tasks.prompts import Prompt, Prompts

_STEPS, _WRITTEN_TOKENS, _TEXTS = 2, 16, 32
# A job starts Snakemake twice before it starts itself.
_STARTS = 3
_LOCAL_LOCKS = (
    "flock on the store does not hold across nodes, so two jobs may compute the same thing. Start one run at a time, "
    "or have the file system mounted with flock"
)

#: Runs one batch, and gives the tokens that its rate is counted in.
Batch = Callable[[], float]


def run_canary(layout: Layout, canary: Canary, report: Path, batch_size: int | None = None) -> None:
    """Try the store's locks, the device and each probe. Faults go into the report, so that Slurm does not retry."""
    store, faults, notes = layout.store, [], []
    start_seconds = _STARTS * (time.time() - psutil.Process().create_time())

    @contextmanager
    def trying(what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.exception("%s failed.", what)
            faults.append(f"{what}: {describe_error(error)}")

    with trying("the store"):
        lock = native_lock(store.lock(canary.held_lock))
        if take(lock, 0):
            notes.append(_LOCAL_LOCKS)
        lock.release()
    usable_store, device = not faults, None
    if any(map(_needs_device, canary.probes)):
        with trying("the GPU"):
            device, gigabytes = describe_device(working_device()), accelerator()[1]
            if gigabytes:
                device += f" with {gigabytes:.0f} GB"
    for probe in canary.probes:
        if device is None and _needs_device(probe):
            faults.append(f"{probe.name} could not be tried without the GPU.")
            continue
        with trying(f"{probe.name}, on {device}" if _needs_device(probe) else probe.name):
            passed = _measure(probe, store, batch_size)
            passed["load_seconds"] += start_seconds
            log.info("%s passed: %s", probe.name, passed)
            if usable_store:
                write_json(store.trial(probe.stem, canary.place), passed | {"device": device or "cpu"})
        release_memory()
    write_json(report, {"host": socket.gethostname(), "faults": faults, "notes": notes})


def _needs_device(probe: Probe) -> bool:
    return probe.loads and bool(probe.scoring.networks if probe.scoring else probe.prompts.model.source)


def _measure(probe: Probe, store: StorePaths, batch_size: int | None) -> dict[str, Any]:
    prompts, started = Prompts.load(store.prompts(probe.prompts.stem)).prompts, time.monotonic()
    if not probe.loads:
        return {"load_seconds": 0, "seconds_per_token": 0}
    if probe.scoring is None:
        batch = _generation(probe, prompts, store, batch_size)
    else:
        batch = _scoring(probe, probe.scoring, prompts[:_TEXTS], store)
    # The first batch also pays for choosing kernels, and for weights that are read late.
    batch()
    loaded = time.monotonic()
    tokens = batch()
    return {"load_seconds": loaded - started, "seconds_per_token": (time.monotonic() - loaded) / tokens}


def _generation(probe: Probe, prompts: Sequence[Prompt], store: StorePaths, batch_size: int | None) -> Batch:
    by_length = sorted((prompt.prefix_ids for prompt in prompts), key=len, reverse=True)
    generator, length = load_generator(probe.prompts, store, len(by_length[0])), probe.prompts.generate_tokens
    # A model with blocks of its own needs a step for each.
    steps = max(_STEPS, math.ceil(length / (generator.denoiser.block_size or length)))
    strategy, settings = BASELINE, DecodeSettings(length, steps)
    if probe.prompts.model.family == "autoregressive":
        written = min(length, _WRITTEN_TOKENS)
        strategy, settings = AUTOREGRESSIVE, DecodeSettings(written, written)
    size = min(len(prompts), batch_size or generator.memory.fitting(3 * length).batch_size)

    def passes(count: int) -> int:
        procedure, noise = procedure_of(parse_strategy(strategy)), Noise(0, range(count))
        return int(generate(generator.denoiser, by_length[:count], procedure, settings, noise).nfe.sum())

    def batch() -> float:
        nonlocal size
        otherwise = "One prompt alone runs out of memory. Use a larger device, or shorter lengths."
        counted, size = within_memory(passes, size, otherwise)
        return tokens_per_pass(probe.prompts) * counted

    return batch


def _scoring(probe: Probe, scoring: Scoring, prompts: Sequence[Prompt], store: StorePaths) -> Batch:
    if probe.prompts.corpus.info.runs_code:
        require_sandbox()
    if check := probe.prompts.corpus.info.check_server:
        check(scoring)
    prefixes, texts = [prompt.prefix for prompt in prompts], [prompt.reference for prompt in prompts]
    scorers = Scorers(scoring.evaluator, scoring.featurizer, store)

    def batch() -> float:
        # The networks are asked themselves, since the store may hold these readings.
        if scoring.evaluator.source is not None:
            scorers.evaluator.likelihoods(prefixes, texts)
        if scoring.featurizer.source is not None:
            scorers.network_featurizer.features(texts)
        return len(texts) * (probe.prompts.prefix_tokens + probe.prompts.generate_tokens)

    return batch
