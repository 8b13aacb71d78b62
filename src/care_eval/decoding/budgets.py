"""What a strategy costs, and the steps that a budget affords it: both counted by running it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from torch import Tensor

from care_eval.decoding.denoiser import Blank
from care_eval.decoding.loop import Strategy
from care_eval.decoding.methods import Method, Twin, generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings

#: Enough for the mean of a strategy whose count is random.
PILOT_SAMPLES = 16
# A strategy that reuses passes nears its limit ever more slowly.
_MOST_STEPS_PER_PASS = 4


class Cost(NamedTuple):
    mean_nfe: float
    max_nfe: int
    #: By the sample that took the most.
    steps_used: int

    @classmethod
    def of(cls, nfe: Tensor, steps_used: Tensor) -> "Cost":
        return cls(float(nfe.double().mean()), int(nfe.max()), int(steps_used.max()))


class Affordable(NamedTuple):
    steps: int
    nfe: float
    #: More steps would not spend the rest of the budget.
    saturated: bool


@cache
def count_passes(strategy: Method, length: int, steps: int) -> Cost:
    """On a model that knows nothing: right unless the strategy is adaptive."""
    settings, noise = DecodeSettings(length, steps, 0, 0), Noise(0, range(PILOT_SAMPLES))
    decoded = generate(Blank(), [()] * PILOT_SAMPLES, strategy, settings, noise)
    return Cost.of(decoded.nfe, decoded.steps_used)


def affordable_steps(
    strategy: Method, length: int, budget: int, measure: Callable[[Method, int], Cost] | None = None
) -> Affordable | None:
    """The most steps that get used and cost at most `budget` passes on average. None if the fewest cost more.

    `measure(strategy, steps)` runs an adaptive strategy on the real model.
    """

    @cache
    def cost(steps: int) -> Cost:
        return count_passes(strategy, length, steps) if measure is None else measure(strategy, steps)

    if isinstance(strategy, Twin):
        # A control must have the steps of what it controls for, whatever they cost it.
        found = affordable_steps(strategy.strategy, length, budget, measure)
        return found and Affordable(found.steps, cost(found.steps).mean_nfe, cost(found.steps).mean_nfe < found.nfe)

    plain = strategy if isinstance(strategy, Strategy) else strategy.strategy
    fewest = -(-length // (plain.block or length))
    # Such an order is meant to finish early, and with a step per token nothing hurries it.
    unhurried = plain.order.adaptive and plain.rule is None
    most = length if unhurried else _MOST_STEPS_PER_PASS * max(budget, length)
    steps, too_many, overspends = fewest - 1, most + 1, False
    guess = most if unhurried else max(fewest, min(budget, length // 2 + 1))
    while steps + 1 < too_many:
        spent, _, used = cost(guess)
        if spent <= budget and (unhurried or used == guess):
            steps = guess
        else:
            too_many, overspends = guess, unhurried or used == guess
        # Passes grow almost in proportion to the steps, until the canvas fills early; then only halving helps.
        scaled = max(int(guess * budget / spent), steps + 1)
        guess = scaled if used == guess and scaled < too_many else (steps + too_many) // 2
    if steps < fewest:
        return None
    return Affordable(steps, cost(steps).mean_nfe, cost(steps).mean_nfe < budget and not overspends)
