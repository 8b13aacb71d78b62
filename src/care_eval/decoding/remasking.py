"""Remasking rules: which visible tokens go back under a mask. These are the protocol's six."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import torch
from torch import Tensor

from care_eval.decoding.prediction import entropy, pick
from care_eval.decoding.step import Step, highest

WARM_UP = 0.3


@lru_cache(maxsize=4096)
def share_of(fraction: float, count: int) -> int:
    """Rounded down, exactly: in floating point, 0.29 * 100 would give 28."""
    return int(Fraction(str(fraction)) * count)


def share_of_each(fraction: float, among: Tensor) -> Tensor:
    return torch.tensor([share_of(fraction, count) for count in among.sum(dim=1).tolist()], dtype=torch.long)


def remask_counts(fraction: float, step: Step) -> Tensor:
    """(batch,) that share of the visible tokens: rounded down, or at random where that would always give 0."""
    if share_of(fraction, step.block.full_size):
        return share_of_each(fraction, step.visible)
    return (step.uniform("rounding")[:, 0] < fraction * step.visible.sum(dim=1)).long()


class Rule(ABC):
    #: Whether how many tokens it remasks, or how many passes it asks for, depends on the predictions.
    adaptive: bool = False
    #: Whether it goes on remasking a canvas that has no mask left.
    runs_to_the_end: bool = False
    #: Whether each pass must predict the block's visible tokens from a shadow block.
    reads_shadow: bool = False
    #: Whether it never delays its order: a block takes at most a step per token.
    keeps_pace: bool = False

    @property
    def warm_up(self) -> float:
        """The share of a block's steps in which it remasks nothing."""
        return 0

    @abstractmethod
    def select(self, step: Step) -> Tensor:
        """(batch, length) the tokens to remask. Called at every step, after the commit."""

    def apply(self, step: Step) -> None:
        step.remask(self.select(step) & step.visible)


@dataclass(frozen=True)
class RemaskingRule(Rule):
    """After the warm-up, remasks the worst `fraction` of the visible tokens, this step's included."""

    fraction: float
    warm_up = WARM_UP

    @abstractmethod
    def badness(self, step: Step) -> Tensor | tuple[Tensor, Tensor]:
        """(batch, length) scores, highest for the worst token; or the scores and a tie-break."""

    def observe(self, step: Step) -> None:
        """Called at every step after the commit, in the warm-up too."""

    def select(self, step: Step) -> Tensor:
        self.observe(step)
        if step.index < share_of(self.warm_up, step.block.steps):
            return torch.zeros_like(step.visible)
        badness = self.badness(step)
        score, ties = badness if isinstance(badness, tuple) else (badness, None)
        return highest(step.ranks_by(score), step.visible, remask_counts(self.fraction, step), ties)


class Random(RemaskingRule):
    def badness(self, step: Step) -> Tensor:
        return step.uniform("remask")


class HighEntropy(RemaskingRule):
    def badness(self, step: Step) -> Tensor:
        return step.predict().read(step.visible, lambda logits: [entropy(logits)])[0]


class LowConfidence(RemaskingRule):
    def badness(self, step: Step) -> Tensor:
        return 1 - step.predict().probability(step.visible, step.canvas.tokens)


class ConfEntropy(RemaskingRule):
    def badness(self, step: Step) -> Tensor:
        def measure(logits: Tensor, tokens: Tensor) -> list[Tensor]:
            return [(1 - pick(logits.softmax(dim=-1), tokens)) * entropy(logits)]

        return step.predict().read(step.visible, measure, step.canvas.tokens)[0]


class Agreement(RemaskingRule):
    def badness(self, step: Step) -> tuple[Tensor, Tensor]:
        def measure(logits: Tensor, tokens: Tensor) -> list[Tensor]:
            probabilities = logits.softmax(dim=-1)
            return [probabilities.amax(dim=-1), pick(probabilities, tokens)]

        top, own = step.predict().read(step.visible, measure, step.canvas.tokens)
        return top.double() - own, -own


class RunningConfidence(RemaskingRule):
    def observe(self, step: Step) -> None:
        probability = step.predict().probability(step.visible, step.canvas.tokens)
        step.memory["total"] = step.memory.get("total", 0) + probability
        step.memory["passes"] = step.memory.get("passes", 0) + step.visible.long()

    def badness(self, step: Step) -> Tensor:
        return 1 - step.memory["total"] / step.memory["passes"].clamp(min=1)

    def select(self, step: Step) -> Tensor:
        chosen = super().select(step)
        # The mean runs from a token's commit, so its successor starts afresh.
        step.memory["total"].masked_fill_(chosen, 0)
        step.memory["passes"].masked_fill_(chosen, 0)
        return chosen
