"""What a strategy costs, and the steps that a budget affords it: both counted by running it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from torch import Tensor

from care_eval.decoding.denoiser import Blank
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.step import DecodeSettings

#: This many are enough for the mean of a strategy whose count is random.
PILOT_SAMPLES = 16
# A strategy that reuses passes nears its limit ever more slowly.
_MOST_STEPS_PER_PASS = 4
_MOST_STEPS_IN_FLOPS = 8192
# How many times the last guess the next may be, since each is a run of the model.
_LONGEST_STRIDE = 4


class Cost(NamedTuple):
    mean_nfe: float
    max_nfe: int
    #: These are the steps of the sample that took the most.
    steps_used: int
    mean_flops: float = 0

    @classmethod
    def of(cls, nfe: Tensor, steps_used: Tensor) -> "Cost":
        return cls(float(nfe.double().mean()), int(nfe.max()), int(steps_used.max()))


class Affordable(NamedTuple):
    steps: int
    nfe: float
    #: More steps would not spend the rest of the budget.
    saturated: bool


@cache
def count_passes(procedure: Procedure, length: int, steps: int) -> Cost:
    """Counts on a model that knows nothing, which is right unless the strategy is adaptive."""
    settings, noise = DecodeSettings(length, steps, 0, 0), Noise(0, range(PILOT_SAMPLES))
    decoded = generate(Blank(), [()] * PILOT_SAMPLES, procedure, settings, noise)
    return Cost.of(decoded.nfe, decoded.steps_used)


def _block_size(procedure: Procedure, length: int, model_block: int) -> int:
    return procedure.block or model_block or length


def fewest_steps(procedure: Procedure, length: int, model_block: int = 0) -> int:
    """Each block needs a step."""
    return -(-length // _block_size(procedure, length, model_block))


def affordable_steps(
    procedure: Procedure,
    length: int,
    budget: int,
    measure: Callable[[Procedure, int], Cost] | None = None,
    in_flops: bool = False,
    model_block: int = 0,
) -> Affordable | None:
    """The most steps that get used and cost at most `budget` passes on average. None if the fewest cost more.

    `measure(procedure, steps)` runs an adaptive strategy on the real model, and any one for a budget `in_flops` or on
    a model with blocks of its own, of the size `model_block`.
    """

    @cache
    def cost(steps: int) -> Cost:
        return count_passes(procedure, length, steps) if measure is None else measure(procedure, steps)

    def spent(steps: int) -> float:
        return cost(steps).mean_flops if in_flops else cost(steps).mean_nfe

    if procedure.is_twin:
        # A control must have the steps of what it controls for, whatever they cost it.
        found = affordable_steps(replace(procedure, is_twin=False), length, budget, measure, in_flops, model_block)
        if found is None:
            return None
        falls_short = spent(found.steps) < (budget if in_flops else found.nfe)
        return Affordable(found.steps, cost(found.steps).mean_nfe, falls_short)

    fewest = fewest_steps(procedure, length, model_block)
    # Such an order is meant to finish early, and with a step per token it sets its own pace.
    self_paced = procedure.order.adaptive and (procedure.rule is None or procedure.rule.keeps_pace)
    is_sampler = procedure.program is not None
    # A sample that stops at its end leaves steps unused, however few it has; so does one whose first block is short.
    may_leave_steps = self_paced or is_sampler or procedure.stop_at_end or bool(model_block)
    limit = _MOST_STEPS_IN_FLOPS if in_flops else _MOST_STEPS_PER_PASS * max(budget, length)
    most = length if self_paced or (may_leave_steps and procedure.rule is None) else limit
    if may_leave_steps and procedure.rule and procedure.rule.warm_up:
        # With more steps than these the warm-up would fill each block, and the rule would never act.
        size = _block_size(procedure, length, model_block)
        most = min(most, max(length, int(length * (1 / procedure.rule.warm_up - 1 / size))))

    def used(steps: int) -> int:
        return steps if may_leave_steps else cost(steps).steps_used

    search = _Search(budget, spent, used, steps=fewest - 1, too_many=most + 1)
    if in_flops or is_sampler:
        search.by_slope(most if self_paced else fewest)
    else:
        search.by_passes(most if self_paced else max(fewest, min(budget, length // 2 + 1)))
    # Only a run tells whether a Sampler has a use for more steps than tokens.
    if is_sampler and search.steps == length and spent(length) < budget and spent(2 * length) > spent(length):
        search.too_many = limit + 1
        search.by_slope(2 * length)
    if (steps := search.steps) < fewest:
        return None
    return Affordable(steps, cost(steps).mean_nfe, spent(steps) < budget and not search.overspends)


@dataclass
class _Search:
    """Cost grows almost in a line with the steps, until the canvas fills early; then only halving helps."""

    budget: int
    spent: Callable[[int], float]
    #: How many of the steps get used.
    used: Callable[[int], int]
    #: The most that are known to be affordable, and the fewest that are known not to be.
    steps: int
    too_many: int
    #: Whether those are too many by their cost, and not because some stay unused.
    overspends: bool = False

    def by_passes(self, guess: int) -> None:
        while self.steps + 1 < self.too_many:
            all_used = self._narrow(guess)
            guess = self._near(int(guess * self.budget / self.spent(guess))) if all_used else self._middle()

    def by_slope(self, guess: int) -> None:
        """A block's first step may cost more or less than the others, so the line goes through the last two guesses."""
        last, last_spent, most = 0, 0.0, self.too_many - 1
        while self.steps + 1 < self.too_many:
            slope = (self.spent(guess) - last_spent) / (guess - last)
            last, last_spent = guess, self.spent(guess)
            if self._narrow(guess):
                reach = int(guess + (self.budget - last_spent) / slope) if slope > 0 else most
                guess = self._near(min(reach, most, _LONGEST_STRIDE * guess))
            else:
                used = self.used(guess)
                self.too_many = min(self.too_many, max(used, self.steps) + 1)
                guess = self._near(used) if used > self.steps else self._middle()

    def _narrow(self, guess: int) -> bool:
        """Gives whether all of these steps get used."""
        all_used = self.used(guess) == guess
        if all_used and self.spent(guess) <= self.budget:
            self.steps = guess
        else:
            self.too_many, self.overspends = guess, all_used
        return all_used

    def _near(self, guess: int) -> int:
        return max(guess, self.steps + 1) if guess < self.too_many else self._middle()

    def _middle(self) -> int:
        return (self.steps + self.too_many) // 2
