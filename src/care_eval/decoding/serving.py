"""Serving the requests of a batch of Samplers, through the one meter."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from care_eval.decoding.blocks import blocks_of, blocks_reached
from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas, Recorder
from care_eval.decoding.course import MASKED, retrace
from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.loop import Decoded, Policy
from care_eval.decoding.meter import Meter
from care_eval.decoding.noise import Noise
from care_eval.decoding.pass_view import SamplePass
from care_eval.decoding.prediction import Prediction, entropy
from care_eval.decoding.requests import Program, Requester, Setup
from care_eval.decoding.step import DecodeSettings, Step


def serve(
    denoiser: Denoiser,
    prompts: Sequence[Sequence[int]],
    program: Program,
    policy: Policy,
    settings: DecodeSettings,
    noise: Noise,
    cache: PassCache | None,
    after_step: Callable[[Canvas], None] | None,
    traced: Sequence[int],
) -> Decoded:
    """As `decode`. Each call of the model has every unfinished sample's next canvas, so a batch never grows."""
    _require_able(denoiser, program)
    length, blocks = settings.length, blocks_of(denoiser, prompts, settings.length, settings.steps, policy.block, False)
    blank, lead = Canvas.blank(prompts, blocks[0].positions.shape[-1]), max(map(len, prompts))
    meter = Meter(
        denoiser, len(prompts), cache, policy.guidance, False, policy.untempered, None, lead, program.attention_layers
    )
    setup = Setup(denoiser, program, policy, settings, blocks, meter.work)
    samples = [
        Requester(setup, row, prompt, noise.take(row), row in traced) for row, prompt in enumerate(blank.prompts)
    ]
    reported = 0

    while waiting := [sample for sample in samples if not sample.course.has_ended]:
        number = min(sample.step for sample in waiting)
        # A model that is told the step is told one for its whole batch.
        served = waiting if denoiser.cacheable else [sample for sample in waiting if sample.step == number]
        canvas, active, in_hand = _gathered(blank, served)
        prediction = meter.run(canvas, active, number, settings.steps, drafts=False, block=in_hand)
        places = [(sample.row, slice(lead - sample.start, lead + sample.length)) for sample in served]
        passes = [sample.pass_of(prediction.of_sample(*place)) for sample, place in zip(served, places, strict=True)]
        _draw_ahead(prediction, passes, places, (len(prompts), lead + blank.length))
        for sample, own in zip(served, passes, strict=True):
            sample.receive(own)
        if after_step is not None and reported <= number < settings.steps:
            reported = number + 1
            after_step(canvas.cut(length))

    step = Step(settings, blank, meter, noise, Recorder(traced, length), ())
    remasks = retrace(step, [each.course for each in samples])
    text = step.canvas.tokens[:, :length], step.confidence[:, :length]
    counts = meter.nfe, remasks, torch.tensor([len(each.course.asked) for each in samples]), meter.nfe * length
    reached = blocks_reached(denoiser, prompts, torch.tensor([each.furthest for each in samples]))
    changes = step.edits, reached, step.recommits, step.restores
    return Decoded(*text, *counts, meter.passes_run, step.recorder.histories, meter.work, *changes)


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
