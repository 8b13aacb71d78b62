"""Orders that commit as many masks as the predictions allow, so that each sample has its own NFE.

Each commits at least the protocol's count. With as many steps as tokens that is the published "at least one";
with fewer, it makes the steps a limit. Noise on the order decides only which further masks fill that count.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.orders import Choice, Order
from care_eval.decoding.prediction import entropy, log_probabilities
from care_eval.decoding.step import Step, highest


class AdaptiveOrder(Order):
    adaptive = True

    def at_least_count(self, step: Step, allowed: Tensor, score: Tensor) -> Tensor:
        allowed = allowed & step.masked
        count = torch.maximum(allowed.sum(dim=1), self.count(step))
        return highest(step.ranks_by(step.perturb(score)).masked_fill(allowed, torch.inf), step.masked, count)


def ranked(step: Step, score: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """`values` with the masks first, by falling score; and which places are masks."""
    order = score.double().masked_fill(~step.masked, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return values.double().gather(1, order), step.masked.gather(1, order)


def leading(holds: Tensor) -> Tensor:
    """(batch,) for how many places from the first a condition holds."""
    return holds.long().cumprod(dim=1).sum(dim=1)


@dataclass(frozen=True)
class AboveThreshold(AdaptiveOrder):
    tau: float = 0.9

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked)
        return self.at_least_count(step, candidates.confidence >= self.tau, candidates.confidence), candidates


@dataclass(frozen=True)
class WithinFactor(AdaptiveOrder):
    f: float = 1

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked)
        score = candidates.confidence
        allowed = highest(score, step.masked, self.allowed(*ranked(step, score, score)))
        return self.at_least_count(step, allowed, score), candidates

    def allowed(self, confidence: Tensor, is_mask: Tensor) -> Tensor:
        """As Fast-dLLM's code: never tests the first rank, and takes the last mask along with the one before it."""
        rank, masks = torch.arange(1, confidence.shape[1] + 1), is_mask.sum(dim=1, keepdim=True)
        return leading(is_mask & ((confidence >= 1 - self.f / (rank + 1)) | (rank == 1) | (rank == masks)))


@dataclass(frozen=True)
class EntropyBounded(AdaptiveOrder):
    gamma: float = 0.1

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked, entropy)
        # The bound holds in any order, so noise may change it.
        score = step.perturb(-candidates.statistic)
        entropies, is_mask = ranked(step, score, candidates.statistic)
        within = entropies.cumsum(dim=1) - entropies.cummax(dim=1).values <= self.gamma
        allowed = highest(score, step.masked, leading(within & is_mask))
        return self.at_least_count(step, allowed, -candidates.statistic), candidates


@dataclass(frozen=True)
class Stable(AdaptiveOrder):
    """KLASS: confident candidates whose distribution has stopped moving."""

    tau: float = 0.9
    eps: float = 0.01
    history: int = 2

    def choose(self, step: Step) -> Choice:
        calm_steps = torch.zeros_like(step.canvas.tokens)
        # A block's first step is compared with the last pass of the block before, but counts its calm steps anew.
        before = step.lasting.get("draft", step.draft)
        if step.number:
            calm = step.draft.read(step.masked, _divergence, before)[0] < self.eps
            calm_steps = (step.memory.get("calm_steps", 0) + 1) * calm
        step.lasting["draft"], step.memory["calm_steps"] = step.draft.over(before), calm_steps
        candidates = step.draw(step.masked)
        ready = (candidates.confidence > self.tau) & (calm_steps >= self.history)
        return self.at_least_count(step, ready, candidates.confidence), candidates


def _divergence(now: Tensor, before: Tensor) -> list[Tensor]:
    logs = log_probabilities(now)
    return [(logs.exp() * (logs - log_probabilities(before))).sum(dim=-1)]
