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
_MOST_STEPS_IN_FLOPS = 8192


class Cost(NamedTuple):
    mean_nfe: float
    max_nfe: int
    #: By the sample that took the most.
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
def count_passes(strategy: Method, length: int, steps: int) -> Cost:
    """On a model that knows nothing: right unless the strategy is adaptive."""
    settings, noise = DecodeSettings(length, steps, 0, 0), Noise(0, range(PILOT_SAMPLES))
    decoded = generate(Blank(), [()] * PILOT_SAMPLES, strategy, settings, noise)
    return Cost.of(decoded.nfe, decoded.steps_used)


def affordable_steps(
    strategy: Method,
    length: int,
    budget: int,
    measure: Callable[[Method, int], Cost] | None = None,
    in_flops: bool = False,
    model_block: int = 0,
) -> Affordable | None:
    """The most steps that get used and cost at most `budget` passes on average. None if the fewest cost more.

    `measure(strategy, steps)` runs an adaptive strategy on the real model, and any one for a budget `in_flops` or on
    a model with blocks of its own, of the size `model_block`.
    """

    @cache
    def cost(steps: int) -> Cost:
        return count_passes(strategy, length, steps) if measure is None else measure(strategy, steps)

    def spent(steps: int) -> float:
        return cost(steps).mean_flops if in_flops else cost(steps).mean_nfe

    if isinstance(strategy, Twin):
        # A control must have the steps of what it controls for, whatever they cost it.
        found = affordable_steps(strategy.strategy, length, budget, measure, in_flops, model_block)
        short = found and spent(found.steps) < (budget if in_flops else found.nfe)
        return found and Affordable(found.steps, cost(found.steps).mean_nfe, bool(short))

    plain = strategy if isinstance(strategy, Strategy) else strategy.strategy
    fewest = -(-length // (plain.block or model_block or length))
    # Such an order is meant to finish early, and with a step per token nothing hurries it.
    unhurried = plain.order.adaptive and (plain.rule is None or plain.rule.keeps_pace)
    # A sample that stops at its end leaves steps unused, however few it has; so does one whose first block is short.
    may_leave_steps = unhurried or plain.stop_at_end or bool(model_block)
    most = length if unhurried or (may_leave_steps and plain.rule is None) else _most_steps(length, budget, in_flops)
    steps, too_many, overspends, before = fewest - 1, most + 1, False, (0, 0.0)
    guess = most if unhurried else fewest if in_flops else max(fewest, min(budget, length // 2 + 1))
    while steps + 1 < too_many:
        used = guess if may_leave_steps else cost(guess).steps_used
        if spent(guess) <= budget and used == guess:
            steps = guess
        else:
            too_many, overspends = guess, used == guess
        # Cost grows almost in a line with the steps, until the canvas fills early; then only halving helps.
        if in_flops:
            # A block's first pass costs more than the others, so this line misses the origin.
            slope = (spent(guess) - before[1]) / (guess - before[0])
            before, scaled = (guess, spent(guess)), int(guess + (budget - spent(guess)) / slope) if slope > 0 else most
            scaled = min(scaled, most, _MOST_STEPS_PER_PASS * guess)
            too_many = too_many if used == guess else min(too_many, max(used, steps) + 1)
        else:
            scaled = int(guess * budget / spent(guess))
        scaled = max(scaled, steps + 1) if used == guess else used if in_flops and used > steps else too_many
        guess = scaled if scaled < too_many else (steps + too_many) // 2
    if steps < fewest:
        return None
    return Affordable(steps, cost(steps).mean_nfe, spent(steps) < budget and not overspends)


def _most_steps(length: int, budget: int, in_flops: bool) -> int:
    return _MOST_STEPS_IN_FLOPS if in_flops else _MOST_STEPS_PER_PASS * max(budget, length)
