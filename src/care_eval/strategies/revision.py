"""T2M, CoRe and WINO, whose rules question the visible tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.orders import ByConfidence, Choice, CommitCount, Order
from care_eval.decoding.prediction import margin
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule, share_of_each
from care_eval.decoding.step import Step, highest
from care_eval.strategies.adaptive import AdaptiveOrder


@dataclass(frozen=True)
class TokenToMask(Rule):
    """T2M reads the step's own pass. The defaults are those of the authors' code, whose outputs were not compared."""

    tau: float
    limit: int
    rho: float
    adaptive = True

    def select(self, step: Step) -> Tensor:
        times = step.memory.setdefault("times_remasked", torch.zeros_like(step.canvas.tokens))
        probability = step.draft.probability(step.earlier, step.canvas.tokens)
        doubted = step.earlier & (probability < self.tau) & (times < self.limit)
        chosen = highest(step.ranks_by(-probability), doubted, share_of_each(self.rho, step.earlier))
        times += chosen
        return chosen


@dataclass(frozen=True)
class ContextRobust(Rule):
    """CoRe hides the `m` tokens of the smallest margin for one more pass, and redraws the least probable of them.

    It follows a third party's description. That it acts only in the middle half of the steps is recalled and unchecked.
    """

    every: int
    m: int

    def select(self, step: Step) -> Tensor:
        """The tokens to hide for the extra pass."""
        due = step.block.steps <= 4 * step.index < 3 * step.block.steps and step.index % self.every == 0
        if not due:
            return torch.zeros_like(step.visible)
        margins = step.draft.read(step.visible, lambda logits: [margin(logits)])[0]
        return highest(-margins, step.visible, step.active * self.m)

    def apply(self, step: Step) -> None:
        hidden = self.select(step)
        if not hidden.any():
            return
        perturbed = step.predict(step.canvas.remask(hidden))
        worst = highest(step.ranks_by(-perturbed.probability(hidden, step.canvas.tokens)), hidden, step.active.long())
        step.remask(worst)
        step.commit(worst, perturbed.draw(worst, step.addresses("revision"), step.settings.shaping()))


# WINO's authors cap a pass's commits at this share of the block's masks, kept within these bounds.
_SHARE, _LEAST, _MOST = 0.7, 5, 20


@dataclass(frozen=True, kw_only=True)
class WideIn(AdaptiveOrder):
    """WINO commits generously, since `NarrowOut` takes back what is doubted. Its authors use block=128."""

    tau: float

    def choose(self, step: Step) -> Choice:
        candidates, cap = step.draw(step.masked), share_of_each(_SHARE, step.masked).clamp(_LEAST, _MOST)
        allowed = highest(candidates.confidence, step.masked & (candidates.confidence > self.tau), cap)
        return self.at_least_count(step, allowed, candidates.confidence), candidates

    def for_twin(self, count: CommitCount) -> Order:
        return ByConfidence(count, rests=True)


@dataclass(frozen=True)
class NarrowOut(Rule):
    """After two or more commits, remasks the earlier tokens that their shadow, a mask that sees all but them, doubts.

    They are at most one fewer than the pass before committed.
    """

    verify: float
    adaptive = reads_shadow = keeps_pace = True

    def select(self, step: Step) -> Tensor:
        commits = (step.visible & ~step.earlier).sum(dim=1)
        before, step.memory["commits"] = step.memory.get("commits", torch.ones_like(commits)), commits
        checked = step.earlier & (commits > 1)[:, None]
        if not checked.any():
            return checked
        probability = step.draft.probability(checked, step.canvas.tokens)
        return highest(step.ranks_by(-probability), checked & (probability < self.verify), before - 1)


def wino(tau: float, verify: float) -> Procedure:
    return Procedure(WideIn(tau=tau), NarrowOut(verify))
