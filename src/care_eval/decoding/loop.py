"""The one loop that serves every strategy, with what goes into it and what comes out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from torch import Tensor

from care_eval.decoding.blocks import Block, blocks_of, blocks_reached
from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas, History
from care_eval.decoding.costs import RowTotals
from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.meter import Meter
from care_eval.decoding.noise import Noise
from care_eval.decoding.own_work import StartAgain
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.step import DecodeSettings, Step

#: It gets a step's number, and the canvas after that step.
AfterStep = Callable[[int, Canvas], None]


@dataclass(frozen=True)
class Decoded:
    """A batch's texts and their costs. Every array but the first two is (batch,)."""

    tokens: Tensor
    #: Each token's probability when it was committed.
    confidence: Tensor
    nfe: Tensor
    steps_used: Tensor
    remasks: Tensor
    edits: Tensor
    recommits: Tensor
    restores: Tensor
    #: The blocks that a block-diffusion model decoded; 0 for any other.
    blocks: Tensor
    passes_run: int
    work: RowTotals
    #: The samples that were traced have one, under their row.
    histories: dict[int, History]

    @property
    def tokens_processed(self) -> Tensor:
        return self.nfe * self.tokens.shape[1]


@dataclass(frozen=True)
class Batch:
    """Prompts, and all that decoding them takes but a strategy."""

    denoiser: Denoiser
    prompts: Sequence[Sequence[int]]
    settings: DecodeSettings
    noise: Noise
    cache: PassCache | None
    #: The rows whose histories are kept.
    traced: Sequence[int]

    def start(self, procedure: Procedure) -> tuple[Step, list[Block]]:
        model, length, order = self.denoiser, self.settings.length, procedure.order
        blocks = blocks_of(model, self.prompts, length, self.settings.steps, procedure.block, order.reopens_blocks)
        blank = Canvas.blank(self.prompts, blocks[0].positions.shape[-1])
        asked = procedure.feeding, procedure.cfg, procedure.untempered, order.reuses_draft
        meter = Meter(model, len(self.prompts), self.cache, *asked)
        deferred = model.end_ids if procedure.ends_last else ()
        return Step(self.settings, blank, meter, self.noise, self.traced, deferred), blocks

    def result(self, step: Step) -> Decoded:
        length, meter = self.settings.length, step.meter
        text = step.canvas.tokens[:, :length], step.confidence[:, :length]
        counts = meter.nfe, step.steps_used, step.remasks, step.edits, step.recommits, step.restores
        blocks = blocks_reached(self.denoiser, self.prompts, step.reached)
        return Decoded(*text, *counts, blocks, meter.passes_run, meter.work, step.recorder.histories)


def decode(batch: Batch, procedure: Procedure, after_step: AfterStep) -> Decoded:
    """`after_step` hears of each step once, though a plug-in may have the loop start again."""
    reported = -1

    def report(number: int, canvas: Canvas) -> None:
        nonlocal reported
        if number > reported:
            reported = number
            after_step(number, canvas)

    while True:
        with suppress(StartAgain):
            return _loop(batch, procedure, report)


def _loop(batch: Batch, procedure: Procedure, after_step: AfterStep) -> Decoded:
    order, rule = procedure.order, procedure.rule
    step, blocks = batch.start(procedure)
    for block in blocks:
        for index in range(block.steps):
            if not step.begin(block, index, to_the_end=rule is not None and rule.runs_to_the_end):
                break
            if (drafting := order.drafting(step)).any():
                step.run_draft(drafting, order.temperature(step))
                step.commit(*order.choose(step))
            if rule is not None:
                rule.apply(step)
            step.end(step.active)
            after_step(step.number, step.canvas)
        # One more pass fills what the last step left masked.
        if step.begin(block, block.steps):
            step.run_draft(step.active, batch.settings.token_temp)
            step.commit(step.masked, step.draw(step.masked))
        if procedure.stop_at_end:
            step.stop_at(batch.denoiser.end_ids)
    return batch.result(step)
