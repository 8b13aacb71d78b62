"""RCR and P2: masks and visible tokens compete, and the lowest scores are the next step's masks.

The authors' code goes on running the model on a canvas without masks, so the count of passes can be a few lower here.
"""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.orders import ByConfidence, Choice, CommitCount, Order
from care_eval.decoding.prediction import Candidates
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule
from care_eval.decoding.sampling import perturbed_score
from care_eval.decoding.step import Step, highest


class Reranking(Order):
    @abstractmethod
    def scores(self, step: Step) -> tuple[Tensor, Candidates]:
        """(batch, length) scores of masks and visible tokens alike."""

    def choose(self, step: Step) -> Choice:
        score, candidates = self.scores(step)
        block, everything = step.block, step.masked | step.visible
        masks_after = block.size * (step.steps_left - 1) // block.steps
        places = step.active * (block.positions.sum(dim=-1) - masks_after)
        score = step.memory["score"] = step.ranks_by(step.perturb(score))
        kept = highest(score, everything, places, step.visible.long())
        step.memory["outranked"] = step.visible & ~kept
        return kept, candidates

    def for_twin(self, count: CommitCount) -> Order:
        return ByConfidence(count, rests=True)


class Outranked(Rule):
    runs_to_the_end = True

    def select(self, step: Step) -> Tensor:
        if "score" in step.memory:
            step.ranks_by(step.memory.pop("score"))
        return torch.as_tensor(step.memory.pop("outranked", torch.zeros_like(step.visible)))


@dataclass(frozen=True, kw_only=True)
class StoredConfidence(Reranking):
    """RCR: a visible token competes with the confidence that it had when it was committed.

    A refill overwrites that, as in the authors' code; `running_max` is the paper's reading, recalled and unchecked.
    Their schedule rounds in floating point, so it is a mask off at some steps for lengths such as 36 and 100, and with
    blocks it drops the steps that do not divide among them.
    """

    running_max: bool
    reopens_blocks = True

    def scores(self, step: Step) -> tuple[Tensor, Candidates]:
        candidates = step.draw(step.masked)
        stored = step.lasting.get("stored", candidates.confidence)
        fresh = torch.maximum(stored, candidates.confidence) if self.running_max else candidates.confidence
        stored = step.lasting["stored"] = torch.where(step.masked, fresh, stored)
        return stored, candidates


@dataclass(frozen=True, kw_only=True)
class SelfPlanning(Reranking):
    """P2: every position of the block competes with a fresh draw's log-softmax of the Gumbel-perturbed logits."""

    eta: float

    def scores(self, step: Step) -> tuple[Tensor, Candidates]:
        everything, shaping = step.masked | step.visible, step.settings.shaping()
        candidates = step.draw(everything)

        def measure(logits: Tensor, tokens: Tensor, addresses: Tensor) -> list[Tensor]:
            return [perturbed_score(shaping.of(logits), tokens, addresses)]

        if shaping.temperature:
            (score,) = step.draft.read(everything, measure, candidates.tokens, step.addresses("planning"))
        else:
            score = candidates.confidence.double().log()
        # At eta 0 no noise on the order may lift a mask over a visible token.
        return torch.where(step.visible, self.eta * score if self.eta else torch.inf, score), candidates


def rcr(running_max: bool) -> Procedure:
    return Procedure(StoredConfidence(running_max=running_max), Outranked())


def p2(eta: float) -> Procedure:
    return Procedure(SelfPlanning(eta=eta), Outranked())
