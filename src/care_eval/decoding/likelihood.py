"""The masked estimate of a continuation's log-likelihood: a lower bound, by Monte Carlo."""

from collections.abc import Sequence

import torch

from care_eval.decoding.blocks import block_spans
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, PassContext
from care_eval.decoding.meter import Meter
from care_eval.decoding.noise import Noise
from care_eval.decoding.prediction import log_probabilities, pick
from care_eval.decoding.step import highest
from care_eval.errors import UserError


@torch.inference_mode()
def masked_likelihood(
    denoiser: Denoiser, prompt: Sequence[int], continuation: Sequence[int], draws: int, noise: Noise, batch_size: int
) -> tuple[float, int]:
    """The estimate, and the passes that it took. `noise` is that of one prompt.

    A draw masks m of the L tokens and counts L / m times their log-probabilities. The draws' m are spread evenly
    over 1 to L, from a random start, which keeps the mean and lowers the variance. A block-diffusion model has
    that many draws for each block, with the earlier ones whole.
    """
    if not denoiser.has_masks:
        raise UserError("This model has no masks, so hiding tokens gives no bound on a likelihood. Let it generate.")
    parts = [
        _of_one_block(
            denoiser, [*prompt, *continuation[: own.start]], continuation[own], draws, noise.replicate(n), batch_size
        )
        for n, own in enumerate(block_spans(denoiser, prompt, len(continuation)))
    ]
    return sum(estimate for estimate, _ in parts), sum(passes for _, passes in parts)


def _of_one_block(
    denoiser: Denoiser, prompt: Sequence[int], continuation: Sequence[int], draws: int, noise: Noise, batch_size: int
) -> tuple[float, int]:
    length, total, passes = len(continuation), 0.0, 0
    if not length:
        return total, passes
    counts = ((torch.arange(draws) + noise.uniform(0, "masks", 1)[0]) / draws * length).long() + 1
    for numbers in torch.arange(draws).split(batch_size):
        luck = torch.cat([noise.uniform(number, "masked", length) for number in numbers.tolist()])
        masked = highest(luck, torch.ones_like(luck, dtype=torch.bool), counts[numbers])
        tokens = torch.tensor(continuation).expand_as(masked)
        canvas, meter = Canvas((tuple(prompt),) * len(numbers), tokens * ~masked, masked), Meter(denoiser, len(numbers))
        prediction = meter.run(canvas, canvas.unfinished, PassContext(0, 1))
        logs = prediction.read(masked, lambda logits, own: [pick(log_probabilities(logits), own)], tokens)[0]
        total += float((logs.double().sum(dim=1) * length / counts[numbers]).sum())
        passes += int(meter.nfe.sum())
    return total / draws, passes


@torch.inference_mode()
def is_greedy(denoiser: Denoiser, prompt: Sequence[int], continuation: Sequence[int]) -> tuple[bool, int]:
    """Whether `none` would write the continuation at temperature 0, a token a step; and the passes to tell."""
    tokens, canvas, meter = torch.tensor([continuation]), Canvas.blank([prompt], len(continuation)), Meter(denoiser, 1)
    ends = [own.stop for own in block_spans(denoiser, prompt, len(continuation))]
    for step in range(len(continuation)):
        among = canvas.masked & (torch.arange(canvas.length) < next(end for end in ends if step < end))
        prediction = meter.run(canvas, canvas.unfinished, PassContext(step, len(continuation), temperature=0))
        confidence, best = prediction.read(among, lambda logits: logits.softmax(dim=-1).max(dim=-1))
        where = highest(confidence, among, torch.tensor([1]))
        if best[where] != tokens[where]:
            return False, int(meter.nfe)
        canvas = canvas.commit(where, tokens)
    return True, int(meter.nfe)
