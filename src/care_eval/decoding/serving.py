"""Serving the requests of a batch of Samplers, through the one meter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from care_eval.decoding.attention import AttentionTap
from care_eval.decoding.canvas import MASKED, Canvas
from care_eval.decoding.course import retrace
from care_eval.decoding.denoiser import Denoiser, PassContext
from care_eval.decoding.loop import AfterStep, Batch, Decoded
from care_eval.decoding.pass_view import SamplePass
from care_eval.decoding.prediction import Prediction, entropy
from care_eval.decoding.procedures import Procedure, Program
from care_eval.decoding.requests import Requester


def serve(batch: Batch, procedure: Procedure, program: Program, after_step: AfterStep) -> Decoded:
    """As `decode`. Each call of the model has every unfinished sample's next canvas, so a batch never grows."""
    _require_able(batch.denoiser, program)
    step, blocks = batch.start(procedure)
    samples = [Requester(procedure, program, step, blocks, row) for row in range(len(batch.prompts))]
    steps, lead, reported = batch.settings.steps, max(map(len, batch.prompts)), 0

    while waiting := [sample for sample in samples if not sample.course.has_ended]:
        number = min(sample.step for sample in waiting)
        # A model that is told the step is told one for its whole batch.
        served = waiting if batch.denoiser.cacheable else [sample for sample in waiting if sample.step == number]
        canvas, active, in_hand = _gathered(step.canvas, served)
        tap = AttentionTap(program.attention_layers) if program.attention_layers else None
        prediction = step.meter.run(canvas, active, PassContext(number, steps, block=in_hand, lead=lead, tap=tap))
        places = [(sample.row, slice(lead - sample.start, lead + sample.length)) for sample in served]
        passes = [sample.pass_of(prediction.of_sample(*place)) for sample, place in zip(served, places, strict=True)]
        _draw_ahead(prediction, passes, places, (len(samples), lead + canvas.length))
        for sample, own in zip(served, passes, strict=True):
            sample.receive(own)
        if reported <= number < steps:
            reported = number + 1
            after_step(number, canvas)

    retrace(step, [each.course for each in samples])
    step.reached = torch.tensor([each.furthest for each in samples])
    return batch.result(step)


def _draw_ahead(
    prediction: Prediction, passes: Sequence[SamplePass], places: Sequence[tuple[int, slice]], shape: tuple[int, int]
) -> None:
    """One call of the head for the batch is much quicker than one a sample. A row counts only once it is read."""
    where, addresses = torch.zeros(shape, dtype=torch.bool), torch.zeros(shape, dtype=torch.long)
    for own, place in zip(passes, places, strict=True):
        where[place], addresses[place] = own.expected, own.addresses
    if where.any():
        drawn = prediction.uncounted().draw(where, addresses, passes[0].shaping, entropy)
        for own, place in zip(passes, places, strict=True):
            own.keep(where[place], drawn, place)


def _require_able(denoiser: Denoiser, program: Program) -> None:
    """Planning refuses these too, where it can tell the kind of model."""
    if denoiser.reads_previous:
        raise program.fault("cannot run with soft masks, which need one pass to follow another")
    if not denoiser.has_masks:
        raise program.fault("cannot run with self-conditioning, which needs one pass to follow another")
    if program.attention_layers and not denoiser.has_attention:
        raise program.fault("reads attention, which this model cannot show. Choose a network with full attention")


def _gathered(blank: Canvas, served: Sequence[Requester]) -> tuple[Canvas, Tensor, Tensor]:
    """The batch's canvas, the samples that are on it, and a position of the block that each has in hand."""
    prompts, states = list(blank.prompts), torch.full_like(blank.tokens, MASKED)
    in_hand = torch.zeros_like(blank.masked)
    for sample in served:
        ids, row = sample.next_canvas, sample.row
        prompts[row], states[row, : sample.length] = tuple(ids[: sample.start].tolist()), sample.state(ids)
        in_hand[row, sample.front(ids)] = True
    return Canvas(tuple(prompts), states.clamp(min=0), states == MASKED), in_hand.any(dim=1), in_hand
