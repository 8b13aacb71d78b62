"""MDLM's ancestral sampler, and ReMDM, which remasks at random and reveals more to make up for it.

The authors' code ends with one more denoising pass, and goes on running the model on a canvas without masks. Their
defaults were tuned for 1,024 steps and top_p=0.9. On another order, nothing makes up for what is remasked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.orders import AtRandom, BlindOrder, CommitCount, Order
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule
from care_eval.decoding.step import Step


@dataclass(frozen=True)
class Schedule:
    """MDLM's: the visible share rises linearly, and nothing is remasked."""

    def visible_share(self, step: Step, later: int = 0) -> float:
        return (step.index + later) / step.block.steps

    def sigma(self, step: Step) -> float:
        """The chance that a visible token is remasked."""
        return 0

    def largest_sigma(self, step: Step) -> float:
        now = self.visible_share(step)
        return min(1, (1 - self.visible_share(step, 1)) / now) if now else 1


@dataclass(frozen=True)
class Capped(Schedule):
    eta: float

    def sigma(self, step: Step) -> float:
        return min(self.eta, self.largest_sigma(step))


@dataclass(frozen=True)
class Rescaled(Schedule):
    eta: float

    def sigma(self, step: Step) -> float:
        return self.eta * self.largest_sigma(step)


@dataclass(frozen=True)
class Looped(Schedule):
    """Time runs from 1 to 0. From `t_on` to `t_off` the visible share stays at `alpha`, and tokens are remasked.

    The authors' loop overshoots `alpha` in the step that crosses `t_on`, and so remasks more at few steps.
    """

    eta: float
    alpha: float
    t_on: float
    t_off: float

    def visible_share(self, step: Step, later: int = 0) -> float:
        knots = [0, self.t_off, self.t_on, 1], [1, self.alpha, self.alpha, 0]
        return float(np.interp((step.steps_left - later) / step.block.steps, *knots))

    def sigma(self, step: Step) -> float:
        looping = self.t_off < step.steps_left / step.block.steps <= self.t_on
        return min(self.eta, self.largest_sigma(step)) if looping else 0


@dataclass(frozen=True)
class Ancestral(BlindOrder):
    schedule: Schedule = Schedule()
    at_most: bool = field(default=True, kw_only=True)
    reuses_draft = True

    def positions(self, step: Step) -> Tensor:
        now, then = self.schedule.visible_share(step), self.schedule.visible_share(step, 1)
        chance = (then - (1 - self.schedule.sigma(step)) * now) / (1 - now)
        return step.masked & (step.uniform("order") < chance)

    def for_twin(self, count: CommitCount) -> Order:
        return AtRandom(count, rests=True, top_p=self.top_p, at_most=self.at_most)


@dataclass(frozen=True)
class Forget(Rule):
    schedule: Schedule
    runs_to_the_end = True

    def select(self, step: Step) -> Tensor:
        return step.earlier & (step.uniform("remask") < self.schedule.sigma(step))


class ForgetUnconfident(Rule):
    """Shares the largest sigma among the visible tokens, by a softmax of minus their confidence at the commit."""

    adaptive = runs_to_the_end = True

    def select(self, step: Step) -> Tensor:
        weights = (-step.confidence).masked_fill(~step.earlier, -torch.inf).softmax(dim=1)
        return step.earlier & (step.uniform("remask") < Schedule().largest_sigma(step) * weights)


def _forgetting(kind: Callable[..., Schedule], top_p: float, **settings: float) -> Procedure:
    schedule = kind(**settings)
    return Procedure(Ancestral(schedule=schedule, top_p=top_p), Forget(schedule))


cap, rescale, loop = (partial(_forgetting, kind) for kind in (Capped, Rescaled, Looped))


def conf(top_p: float) -> Procedure:
    return Procedure(Ancestral(top_p=top_p), ForgetUnconfident())
