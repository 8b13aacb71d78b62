"""The samplers that block-diffusion models come with."""

from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.loop import Strategy
from care_eval.decoding.orders import Choice
from care_eval.decoding.prediction import Candidates, Prediction
from care_eval.decoding.remasking import Rule
from care_eval.decoding.step import Step, highest
from care_eval.strategies.adaptive import AdaptiveOrder


@dataclass(frozen=True)
class BeyondThreshold(AdaptiveOrder):
    """SDAR's and LLaDA2's. Unlike Fast-dLLM's, it needs more than `tau`."""

    tau: float = 0.9

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked)
        return self.at_least_count(step, candidates.confidence > self.tau, candidates.confidence), candidates


@dataclass(frozen=True)
class BySubBlocks(AdaptiveOrder):
    """Fast-dLLM v2: a block's first token by argmax, and then one part after another."""

    tau: float = 0.9
    sub: int = 8

    def choose(self, step: Step) -> Choice:
        places = (torch.arange(step.canvas.length) - step.block.start).expand_as(step.masked)
        first = step.masked & (places == 0)
        # Only a lack of steps makes that pass commit more.
        others = step.masked & ~first & (~first.any(dim=1) | (self.count(step) > 1))[:, None]
        drawn, likeliest = step.draw(others), step.draft.draw(first, step.addresses("token"), 0, None, 1)
        tokens, confidence = drawn.tokens + likeliest.tokens, drawn.confidence + likeliest.confidence
        parts = (places // self.sub).masked_fill(first, -1)
        leftmost = parts == parts.masked_fill(~step.masked, step.block.size).amin(dim=1, keepdim=True)
        allowed = first | (leftmost & (confidence > self.tau))
        count = torch.maximum(allowed.sum(dim=1), self.count(step))
        # A part's masks all rank above the next part's, whatever the noise.
        score = step.ranks_by(step.perturb(confidence)).masked_fill(allowed, torch.inf)
        return highest(-parts, step.masked, count, ties=score), Candidates(tokens, confidence, drawn.statistic)


@dataclass(frozen=True)
class Editing(Rule):
    """LLaDA2.1: replaces visible tokens of the block, and goes on with a full block until a pass replaces none."""

    tau_edit: float = 0.9
    passes: int = 16
    adaptive = keeps_pace = True

    def select(self, step: Step) -> Tensor:
        self._edit(step, step.draft, step.earlier, 0)
        editing = step.active & ~step.masked.any(dim=1)
        for number in range(1, self.passes + 1):
            if not editing.any():
                break
            editing = self._edit(step, step.predict(samples=editing), step.visible & editing[:, None], number)
        return torch.zeros_like(step.visible)

    def _edit(self, step: Step, prediction: Prediction, among: Tensor, number: int) -> Tensor:
        """Gives the samples that changed."""
        if not among.any():
            return among.any(dim=1)
        candidates = prediction.draw(among, step.addresses(f"edit {number}"), step.settings.token_temp, None, 1)
        where = (
            among & (candidates.tokens != step.canvas.tokens) & (step.ranks_by(candidates.confidence) > self.tau_edit)
        )
        step.edit(where, candidates)
        return where.any(dim=1)


def editing(tau: float = 0.95, tau_edit: float = 0.9, passes: int = 16) -> Strategy:
    return Strategy(BeyondThreshold(tau=tau), Editing(tau_edit, passes))
