"""The time that each cache saves, beside the FLOPs that it saves."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.timing import Row
from care_eval.decoding.costs import Stopwatch
from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.noise import Noise
from care_eval.decoding.procedures import generate
from care_eval.decoding.step import DecodeSettings
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

CACHES = ("", "prefix", "dual", "dkv")
PROMPT, LENGTH, BLOCK = 512, 64, 32


def race(
    name: str, model: Denoiser, samples: int, prompt: int = PROMPT, length: int = LENGTH, rounds: int = 1
) -> Iterator[Row]:
    """A token a pass. The caches take turns, after a short warm-up of each."""
    assert model.rates is not None and model.mask_id is not None
    prompts = torch.randint(model.mask_id, (samples, prompt), generator=torch.Generator().manual_seed(0)).tolist()
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    watches, flops, noise = {cache: Stopwatch(wait) for cache in CACHES}, {}, Noise(42, range(samples))
    for number in range(rounds + 1):
        settings = DecodeSettings(length, length if number else 3 * -(-length // BLOCK), 0, 0)
        for cache, watch in watches.items():
            method = procedure_of(parse_strategy(f"none:block={BLOCK},cache={cache or 'none'}"))
            decoded = (watch.timed(generate) if number else generate)(model, prompts, method, settings, noise)
            flops[cache] = sum(decoded.work.flops(model.rates))
    plain = watches[""].seconds / rounds
    for cache in CACHES[1:]:
        seconds = watches[cache].seconds / rounds
        yield Row(
            f"cache={cache} on {name}, {samples} x ({prompt} + {length}) tokens",
            f"{seconds:.3g} s against {plain:.3g} s",
            f"{plain / seconds:.3g} times the speed; the FLOPs predict {flops[''] / flops[cache]:.3g}",
        )


def rows() -> Iterator[Row]:
    # Imported late, since the GPU benchmark needs only torch and transformers.
    from benchmarks.stand_ins import smollm_as_llada
    from care_eval.models.generators import open_model
    from care_eval.planning.registry import Registry

    with TemporaryDirectory() as folder:
        opened = open_model(Registry().resolve(str(smollm_as_llada(Path(folder)))), None)
        yield from race("SmolLM2-135M in LLaDA's layout", opened.load(torch.device("cpu"), torch.float32), 2)
