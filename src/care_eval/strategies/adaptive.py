"""Orders that commit as many masks as the predictions allow, so that each sample has its own NFE.

Each commits at least the protocol's count. With as many steps as tokens that is the published "at least one";
with fewer, it makes the steps a limit. Noise on the order decides only which further masks fill that count.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from care_eval.decoding.orders import Choice, Order
from care_eval.decoding.prediction import Candidates, Prediction, entropy, log_probabilities
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule
from care_eval.decoding.sampling import Shaping
from care_eval.decoding.step import Step, highest


class AdaptiveOrder(Order):
    adaptive = True


def ranked(step: Step, score: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """`values` with the masks first, by falling score; and which places are masks."""
    order = score.double().masked_fill(~step.masked, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return values.double().gather(1, order), step.masked.gather(1, order)


def leading(holds: Tensor) -> Tensor:
    """(batch,) for how many places from the first a condition holds."""
    return holds.long().cumprod(dim=1).sum(dim=1)


@dataclass(frozen=True, kw_only=True)
class AboveThreshold(AdaptiveOrder):
    """Fast-dLLM, whose code ignores the steps. SDAR and LLaDA2 need `strictly` more than `tau`; TraDo uses 0.9."""

    tau: float
    strictly: bool = False

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked)
        sure = candidates.confidence > self.tau if self.strictly else candidates.confidence >= self.tau
        return self.at_least_count(step, sure, candidates.confidence), candidates


beyond_threshold = partial(AboveThreshold, strictly=True)


@dataclass(frozen=True, kw_only=True)
class WithinFactor(AdaptiveOrder):
    """Fast-dLLM's code, which differs from the paper's rule in the last step."""

    f: float

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked)
        score = candidates.confidence
        allowed = highest(score, step.masked, self.allowed(*ranked(step, score, score)))
        return self.at_least_count(step, allowed, score), candidates

    def allowed(self, confidence: Tensor, is_mask: Tensor) -> Tensor:
        """Never tests the first rank, and takes the last mask along with the one before it."""
        rank, masks = torch.arange(1, confidence.shape[1] + 1), is_mask.sum(dim=1, keepdim=True)
        return leading(is_mask & ((confidence >= 1 - self.f / (rank + 1)) | (rank == 1) | (rank == masks)))


@dataclass(frozen=True, kw_only=True)
class EntropyBounded(AdaptiveOrder):
    """EB-Sampler. `gamma` is in nats, where the third party's port that it was compared with has bits."""

    gamma: float

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked, entropy)
        # The bound holds in any order, so noise may change it.
        score = step.perturb(-candidates.statistic)
        entropies, is_mask = ranked(step, score, candidates.statistic)
        within = entropies.cumsum(dim=1) - entropies.cummax(dim=1).values <= self.gamma
        allowed = highest(score, step.masked, leading(within & is_mask))
        return self.at_least_count(step, allowed, -candidates.statistic), candidates


@dataclass(frozen=True, kw_only=True)
class Stable(AdaptiveOrder):
    """KLASS: confidence above `tau`, and a KL from the step before under `eps` for `history` steps of the block.

    The authors' code takes both from noisy logits when it samples, and may leave masks unfilled if steps are few.
    """

    tau: float
    eps: float
    history: int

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


@dataclass(frozen=True, kw_only=True)
class BySubBlocks(AdaptiveOrder):
    """Fast-dLLM v2: a block's first token by argmax, in a pass of its own, and then one part after another."""

    tau: float
    sub: int

    def choose(self, step: Step) -> Choice:
        places = (torch.arange(step.canvas.length) - step.block.start).expand_as(step.masked)
        first = step.masked & (places == 0)
        # Only a lack of steps makes that pass commit more.
        others = step.masked & ~first & (~first.any(dim=1) | (self.count(step) > 1))[:, None]
        drawn, likeliest = step.draw(others), step.draft.draw(first, step.addresses("token"), Shaping(temperature=0))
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

    tau_edit: float
    passes: int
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
        candidates = prediction.draw(among, step.addresses(f"edit {number}"), step.settings.shaping())
        is_rival = among & (candidates.tokens != step.canvas.tokens)
        where = is_rival & (step.ranks_by(candidates.confidence) > self.tau_edit)
        step.edit(where, candidates)
        return where.any(dim=1)


def editing(tau: float, tau_edit: float, passes: int) -> Procedure:
    return Procedure(beyond_threshold(tau=tau), Editing(tau_edit, passes))
