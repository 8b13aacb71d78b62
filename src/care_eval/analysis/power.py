"""How many seeds, or items, a paired test needs."""

import math
from bisect import bisect_left

from scipy import special

POWER = 0.8
#: The standard deviation is taken at this one-sided upper confidence limit.
CONFIDENCE = 0.8
MOST_UNITS = 10**7


def units_needed(gap: float, deviation: float, alpha: float) -> int | None:
    """The fewest pairs, from three on, with which a two-sided t test finds `gap` four times in five."""

    def is_enough(count: int) -> bool:
        critical = -special.stdtrit(count - 1, alpha / 2)
        missed = special.nctdtr(count - 1, min(gap / deviation * math.sqrt(count), 1e4), critical)
        # Far in the tail it is NaN.
        return not missed > 1 - POWER

    count = bisect_left(range(MOST_UNITS), True, lo=3, key=is_enough)
    return count if count < MOST_UNITS else None


def cautious_deviation(deviation: float, df: float) -> float:
    """From three seeds the estimate is too low two times in three, and this is 2.1 times as much."""
    return deviation * math.sqrt(df / special.chdtri(df, CONFIDENCE))
