"""The one loop that serves every strategy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.blocks import blocks_of, blocks_reached
from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas, History, Recorder
from care_eval.decoding.costs import RowTotals
from care_eval.decoding.denoiser import Denoiser, Feeding
from care_eval.decoding.meter import Meter
from care_eval.decoding.noise import Noise
from care_eval.decoding.orders import Order
from care_eval.decoding.own_work import restartable
from care_eval.decoding.remasking import Rule
from care_eval.decoding.step import DecodeSettings, Step


@dataclass(frozen=True)
class Policy:
    """A strategy as the loop runs it: an order that commits, and perhaps a rule that remasks."""

    order: Order
    rule: Rule | None = None
    #: Tokens per block; 0 for one block.
    block: int = 0
    #: The scale of classifier-free guidance; 0 for none.
    guidance: float = 0
    #: Whether candidates are judged by the model's own probabilities, as in LLaDA, and not by the tempered ones.
    untempered: bool = False
    #: Whether a candidate that would end the text has confidence 0, and so is committed last.
    ends_last: bool = False
    #: Which keys and values are kept within a block: prefix, dual or dkv. Empty for none.
    cache: str = ""
    #: dkv makes a full pass this often.
    refresh: int = Feeding.refresh
    #: Whether a sample stops after the first block that holds an end token.
    stop_at_end: bool = False

    @property
    def adaptive(self) -> bool:
        """Whether its passes or its counts of visible tokens depend on what the model predicts."""
        return self.order.adaptive or self.stop_at_end or (self.rule is not None and self.rule.adaptive)

    @property
    def feeding(self) -> Feeding:
        return Feeding(self.cache, self.refresh, self.rule is not None and self.rule.reads_shadow)


@dataclass(frozen=True)
class Decoded:
    tokens: Tensor  # (batch, length)
    confidence: Tensor  # (batch, length); each token's probability when it was committed
    nfe: Tensor  # (batch,)
    remasks: Tensor  # (batch,)
    steps_used: Tensor  # (batch,)
    tokens_processed: Tensor  # (batch,)
    passes_run: int
    #: The samples that were traced have one, under their row.
    histories: dict[int, History]
    work: RowTotals
    #: (batch,) tokens that were replaced with no mask in between.
    edits: Tensor
    #: (batch,) the blocks that a block-diffusion model decoded; 0 for any other.
    blocks: Tensor
    #: (batch,) the remasked positions that were committed again, and those of them that got the same token back.
    recommits: Tensor
    restores: Tensor


@restartable
@torch.inference_mode()
def decode(
    denoiser: Denoiser,
    prompts: Sequence[Sequence[int]],
    policy: Policy,
    settings: DecodeSettings,
    noise: Noise,
    *,
    cache: PassCache | None = None,
    after_step: Callable[[Canvas], None] | None = None,
    traced: Sequence[int] = (),
) -> Decoded:
    """Fill `settings.length` positions after each prompt, and keep the histories of the rows in `traced`."""
    order, rule, length = policy.order, policy.rule, settings.length
    meter = Meter(denoiser, len(prompts), cache, policy.guidance, order.reuses_draft, policy.untempered, policy.feeding)
    blocks = blocks_of(denoiser, prompts, length, settings.steps, policy.block, order.reopens_blocks)
    blank = Canvas.blank(prompts, blocks[0].positions.shape[-1])
    step = Step(settings, blank, meter, noise, Recorder(traced, length), denoiser.end_ids if policy.ends_last else ())
    remasks, steps_used = torch.zeros(2, len(prompts), dtype=torch.long)

    for block in blocks:
        for index in range(block.steps):
            if not step.begin(block, index, to_the_end=rule is not None and rule.runs_to_the_end):
                break
            steps_used += step.active
            if (drafting := order.drafting(step)).any():
                step.run_draft(drafting, order.temperature(step))
                step.commit(*order.choose(step))
            if rule is not None:
                remasks += rule.apply(step).sum(dim=1)
            step.recorder.end_step(step.canvas, step.active)
            if after_step is not None:
                after_step(step.canvas.cut(length))
        if step.begin(block, block.steps):
            step.run_draft(step.active, settings.token_temp)
            step.commit(step.masked, step.draw(step.masked))
        if policy.stop_at_end:
            step.stop_at(denoiser.end_ids)

    text = step.canvas.tokens[:, :length], step.confidence[:, :length]
    counts = meter.nfe, remasks, steps_used, meter.nfe * length
    reached = blocks_reached(denoiser, prompts, step.reached)
    changes = step.edits, reached, step.recommits, step.restores
    return Decoded(*text, *counts, meter.passes_run, step.recorder.histories, meter.work, *changes)
