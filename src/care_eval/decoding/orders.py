"""Orders: which masks a step commits, and how many."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from care_eval.decoding.prediction import Candidates, entropy, margin
from care_eval.decoding.step import Step, highest

#: (batch,) how many masks the step commits.
CommitCount = Callable[[Step], Tensor]
#: (batch, length) positions to commit, and the candidates for them.
Choice = tuple[Tensor, Candidates]
# In nats, more than the entropy of any vocabulary.
_PAST_ANY = 100


def even_count(step: Step) -> Tensor:
    """The protocol's count: the masks spread evenly over the steps left, and at least one.

    So the remainder goes to the last steps, where LLaDA has it on the first ones and dLLM rounds.
    """
    return (step.masked.sum(dim=1) // step.steps_left).clamp(min=1)


def dream_share(step: Step) -> tuple[int, int]:
    """1 - s/t on Dream's time grid from 1 to 0.001, as an exact fraction. The last step takes the rest."""
    return (1, 1) if step.steps_left == 1 else (999, 1000 * step.block.steps - 999 * step.index)


def dream_count(step: Step) -> Tensor:
    numerator, denominator = dream_share(step)
    return step.masked.sum(dim=1) * numerator // denominator


@dataclass(frozen=True)
class Order(ABC):
    count: CommitCount = even_count
    #: Whether a step that commits nothing saves its pass.
    rests: bool = False

    #: Whether how many masks it commits depends on the predictions.
    adaptive: ClassVar[bool] = False
    #: Whether a canvas that the last step left unchanged keeps its pass.
    reuses_draft: ClassVar[bool] = False
    #: Whether the tokens of earlier blocks can still be taken back.
    reopens_blocks: ClassVar[bool] = False

    @abstractmethod
    def choose(self, step: Step) -> Choice: ...

    def drafting(self, step: Step) -> Tensor:
        """(batch,) the samples that need pass A."""
        unfinished = step.masked.any(dim=1)
        return unfinished & (self.count(step) > 0) if self.rests else unfinished

    def temperature(self, step: Step) -> float:
        """That of the step's draws, which a model may condition its next pass on."""
        return step.settings.token_temp

    def best(self, step: Step, score: Tensor) -> Tensor:
        return highest(step.ranks_by(score), step.masked, self.count(step))

    def at_least_count(self, step: Step, allowed: Tensor, score: Tensor) -> Tensor:
        """The `allowed` masks, and the best others if those are fewer than the step must commit."""
        allowed = allowed & step.masked
        count = torch.maximum(allowed.sum(dim=1), self.count(step))
        return highest(step.ranks_by(step.perturb(score)).masked_fill(allowed, torch.inf), step.masked, count)

    def for_twin(self, count: CommitCount) -> "Order":
        """The same ranking of masks, committed in other counts."""
        return replace(self, count=count, rests=True)


class ByConfidence(Order):
    def choose(self, step: Step) -> Choice:
        count, luck = self.count(step), step.perturb(torch.zeros(step.masked.shape, dtype=torch.float64))
        within_reach = step.masked & (count > 0)[:, None]
        if step.settings.unmask_temp:
            # Confidence is at most 1, so a mask whose luck is further behind cannot be chosen, and needs no candidate.
            bar = luck.masked_fill(~highest(luck, within_reach, count), torch.inf).amin(dim=1, keepdim=True)
            within_reach &= luck + 1 >= bar
        candidates = step.draw(within_reach)
        return highest(step.ranks_by(candidates.confidence + luck), within_reach, count), candidates


@dataclass(frozen=True)
class ByEntropy(Order):
    top_p: float = 1

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked, entropy, self.top_p)
        return self.best(step, step.perturb(step.deferring(candidates, -candidates.statistic, -_PAST_ANY))), candidates


class ByMargin(Order):
    """The top probability less the second, as recalled from the paper. Dream's topk_margin has `dream_count`."""

    def choose(self, step: Step) -> Choice:
        candidates = step.draw(step.masked, margin)
        return self.best(step, step.perturb(step.deferring(candidates, candidates.statistic, -1))), candidates


@dataclass(frozen=True)
class BlindOrder(Order):
    """Picks positions without looking at the prediction, so the head runs only at those."""

    top_p: float = 1
    #: Whether the nucleus leaves out the token that crosses `top_p`, as ReMDM's does.
    at_most: bool = field(default=False, kw_only=True)

    @abstractmethod
    def positions(self, step: Step) -> Tensor: ...

    def choose(self, step: Step) -> Choice:
        where = self.positions(step)
        return where, step.draw(where, top_p=self.top_p, at_most=self.at_most)


class AtRandom(BlindOrder):
    def positions(self, step: Step) -> Tensor:
        return self.best(step, step.uniform("order"))


class LeftToRight(BlindOrder):
    def positions(self, step: Step) -> Tensor:
        leftmost = -torch.arange(step.canvas.length, dtype=torch.float64).expand_as(step.masked)
        return self.best(step, step.perturb(leftmost))


class Independently(BlindOrder):
    """Dream's origin. Its own code goes on running the model on a canvas without masks."""

    def positions(self, step: Step) -> Tensor:
        numerator, denominator = dream_share(step)
        return step.masked & (step.uniform("order") < numerator / denominator)


class NextToken(BlindOrder):
    """The first mask: all that an autoregressive model can predict."""

    def positions(self, step: Step) -> Tensor:
        return step.masked & (step.masked.cumsum(dim=1) == 1)


@dataclass(frozen=True)
class Dilated(BlindOrder):
    """DUS: round r reveals the block's positions on a stride of its size over base^r.

    This is the authors' remasking="none". By default they remask tokens under a confidence of 0.3 and never refill
    them. They also merge a last round that is smaller than the one before, and their guidance hides generated tokens.
    """

    base: int = 2

    def positions(self, step: Step) -> Tensor:
        stride = 1 if step.steps_left == 1 else max(1, step.block.size // self.base ** (step.index + 1))
        return step.masked & ((torch.arange(step.canvas.length) - step.block.start) % stride == 0)


#: Dream's orders commit as many masks as its grid of times says.
dream_maskgit = partial(ByConfidence, count=dream_count)
dream_entropy = partial(ByEntropy, count=dream_count)
