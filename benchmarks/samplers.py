"""What the Sampler interface costs on roberta-base: `none`, written on it, against the built-in one."""

import time
from collections.abc import Generator, Iterator
from statistics import median
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import Row
from care_eval import Sampler
from care_eval.decoding.costs import Stopwatch
from care_eval.decoding.noise import Noise
from care_eval.decoding.procedures import generate
from care_eval.decoding.step import DecodeSettings
from care_eval.models.downloads import download_model
from care_eval.models.generators import open_model
from care_eval.planning.registry import Registry
from care_eval.strategies.building import procedure_of, procedure_of_class
from care_eval.study.strategies import parse_strategy

SAMPLES, PROMPT, LENGTH, STEPS, ROUNDS = 8, 16, 16, 8, 3


class CopyOfNone(Sampler):
    #: Whether it has the head run at every position, and not only at the masks.
    reads_all = False

    def decode(self, ids: Tensor) -> Generator[Any, Any, Tensor]:
        for block, steps in zip(self.blocks, self.block_steps, strict=True):
            while self.mask_id in ids[block]:
                view = yield ids
                masks = view[block].masks
                score = view.confidence[masks.positions] if self.reads_all else None
                ids, steps = masks.best(max(1, len(masks) // steps), score).commit(), steps - 1
        return ids


def rows() -> Iterator[Row]:
    """The clock is the processor's, and the three take turns, so that other work on the machine matters little."""
    spec = Registry().resolve("roberta-base")
    download_model(spec, None)
    model = open_model(spec, None).load(torch.device("cpu"), torch.float32)
    prompts = torch.randint(4, 50_000, (SAMPLES, PROMPT), generator=torch.Generator().manual_seed(0)).tolist()
    forms = {
        "": procedure_of(parse_strategy("none")),
        "`none` as a `Sampler`": procedure_of_class(CopyOfNone),
        "The same, reading every position": procedure_of_class(CopyOfNone, reads_all=True),
    }
    seconds: dict[str, list[float]] = {name: [] for name in forms}
    # A short round comes first, and is not counted.
    for steps in (1, *[STEPS] * ROUNDS):
        written = []
        for name, procedure in forms.items():
            watch, settings = Stopwatch(clock=time.process_time), DecodeSettings(LENGTH, steps, 0.25)
            written.append(watch.timed(generate)(model, prompts, procedure, settings, Noise(42, range(SAMPLES))).tokens)
            seconds[name].append(watch.seconds)
        if not all(tokens.equal(written[0]) for tokens in written):
            raise SystemExit("A copy of none wrote other tokens than the built-in one.")
    built_in = median(seconds.pop("")[1:])
    for name, times in seconds.items():
        own = median(times[1:])
        yield Row(name, f"{own:.2f} s against {built_in:.2f} s", f"{own / built_in:.2f} times the built-in's time")
