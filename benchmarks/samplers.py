"""What the Sampler interface costs on roberta-base: `none`, written on it, against the built-in one."""

from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import Clock, Row, slow_down
from care_eval import Sampler
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.models.downloads import download_model
from care_eval.models.generators import open_model
from care_eval.planning.registry import Registry
from care_eval.strategies.building import procedure_of, procedure_of_class
from care_eval.study.strategies import parse_strategy

SAMPLES, PROMPT, LENGTH, STEPS = 8, 16, 16, 8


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
    spec = Registry().resolve("roberta-base")
    download_model(spec, None)
    model = open_model(spec, None).load(torch.device("cpu"), torch.float32)
    prompts = torch.randint(4, 50_000, (SAMPLES, PROMPT), generator=torch.Generator().manual_seed(0)).tolist()
    copies = (procedure_of_class(CopyOfNone, reads_all=reads_all) for reads_all in (False, True))
    procedures = procedure_of(parse_strategy("none")), *copies
    # A short round comes first, and is not counted.
    for steps in (1, STEPS):
        clocks, written = [Clock() for _ in procedures], []
        for procedure, clock in zip(procedures, clocks, strict=True):
            settings, noise = DecodeSettings(LENGTH, steps, 0.25), Noise(42, range(SAMPLES))
            written.append(clock.timing(generate)(model, prompts, procedure, settings, noise).tokens)
        if not all(tokens.equal(written[0]) for tokens in written):
            raise SystemExit("A copy of none wrote other tokens than the built-in one.")
    yield slow_down("`none` as a `Sampler`, `roberta-base`", clocks[0], clocks[1])
    yield slow_down("The same, reading every position", clocks[0], clocks[2])
