"""The time that each cache saves, beside the FLOPs that it saves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch

from benchmarks.timing import Row
from care_eval.decoding.costs import Stopwatch
from care_eval.decoding.denoiser import Blank, Denoiser
from care_eval.decoding.generation import generate
from care_eval.decoding.loop import Decoded
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

CACHES = ("prefix", "dual", "dkv")
PROMPT, LENGTH, BLOCK = 512, 64, 32
#: The most samples that a job on a CPU decodes together.
FULL_BATCH = 16


class _Enough(Exception):
    pass


def decoded(model: Denoiser, prompts: list[list[int]], length: int, strategy: str, stop_after: int = 0) -> Decoded:
    """A token a pass."""
    steps = iter(range(1, length + 1))

    def count_step(canvas: object) -> None:
        if next(steps) == stop_after:
            raise _Enough

    procedure, noise = procedure_of(parse_strategy(strategy)), Noise(42, range(len(prompts)))
    return generate(model, prompts, procedure, DecodeSettings(length, length, 0, 0), noise, after_step=count_step)


def first_steps(model: Denoiser, prompts: list[list[int]], length: int, strategy: str, steps: int) -> None:
    with suppress(_Enough):
        decoded(model, prompts, length, strategy, steps)


def race(
    name: str, model: Denoiser, samples: int, prompt: int = PROMPT, length: int = LENGTH, caches: Sequence[str] = CACHES
) -> Iterator[Row]:
    """Without a cache all passes have one shape, so one before each cache's run and one after give their time."""
    assert model.rates is not None and model.mask_id is not None
    prompts = torch.randint(model.mask_id, (samples, prompt), generator=torch.Generator().manual_seed(0)).tolist()
    watch = partial(Stopwatch, torch.cuda.synchronize if torch.cuda.is_available() else lambda: None)
    uncached = f"none:block={BLOCK}"

    def one_pass() -> float:
        (clock := watch()).timed(first_steps)(model, prompts, length, uncached, 1)
        return clock.seconds

    counted = decoded(Blank(), prompts, length, uncached)
    # Neither side pays for the first reading of the weights.
    first_steps(model, prompts[:1], length, f"{uncached},cache=dual", 2)
    passes = [one_pass()]
    for cache in caches:
        ours = (clock := watch()).timed(decoded)(model, prompts, length, f"{uncached},cache={cache}")
        passes.append(one_pass())
        plain = int(counted.nfe[0]) * fmean(passes[-2:])
        predicted = sum(counted.work.flops(model.rates)) / sum(ours.work.flops(model.rates))
        yield Row(
            f"cache={cache} on {name}, {samples} x ({prompt} + {length}) tokens",
            f"{clock.seconds:,.4g} s against {plain:,.4g} s",
            f"{plain / clock.seconds:.3g} times the speed; the FLOPs predict {predicted:.3g}",
        )


def rows() -> Iterator[Row]:
    # Imported late, since the GPU benchmark needs only torch and transformers.
    from benchmarks.stand_ins import smollm_as_llada
    from care_eval.models.generators import open_model
    from care_eval.planning.registry import Registry

    with TemporaryDirectory() as folder:
        opened = open_model(Registry().resolve(str(smollm_as_llada(Path(folder)))), None)
        model, name = opened.load(torch.device("cpu"), torch.float32), "SmolLM2-135M in LLaDA's layout"
        yield from race(name, model, FULL_BATCH, caches=["dual"])
        yield from race(name, model, 2)
