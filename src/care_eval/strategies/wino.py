"""WINO: commit generously, and take back what a shadow block then doubts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.loop import Strategy
from care_eval.decoding.orders import ByConfidence, Choice, Count, Order
from care_eval.decoding.remasking import Rule, share_of_each
from care_eval.decoding.step import Step, highest
from care_eval.strategies.adaptive import AdaptiveOrder

# The authors' cap on a pass's commits: this share of the block's masks, kept within these bounds.
_SHARE, _LEAST, _MOST = 0.7, 5, 20


@dataclass(frozen=True)
class WideIn(AdaptiveOrder):
    tau: float = 0.6

    def choose(self, step: Step) -> Choice:
        candidates, cap = step.draw(step.masked), share_of_each(_SHARE, step.masked).clamp(_LEAST, _MOST)
        allowed = highest(candidates.confidence, step.masked & (candidates.confidence > self.tau), cap)
        return self.at_least_count(step, allowed, candidates.confidence), candidates

    def for_twin(self, count: Count) -> Order:
        return ByConfidence(count, rests=True)


@dataclass(frozen=True)
class NarrowOut(Rule):
    verify: float = 0.9
    adaptive = True
    reads_shadow = keeps_pace = True

    def select(self, step: Step) -> Tensor:
        commits = (step.visible & ~step.earlier).sum(dim=1)
        before, step.memory["commits"] = step.memory.get("commits", torch.ones_like(commits)), commits
        checked = step.earlier & (commits > 1)[:, None]
        if not checked.any():
            return checked
        probability = step.draft.probability(checked, step.canvas.tokens)
        return highest(step.ranks_by(-probability), checked & (probability < self.verify), before - 1)


def wino(tau: float = 0.6, verify: float = 0.9) -> Strategy:
    return Strategy(WideIn(tau=tau), NarrowOut(verify))
