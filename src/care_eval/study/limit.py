"""What a cell may spend: a number of steps, or a budget of passes or of FLOPs."""

from typing import Literal, NamedTuple

from care_eval.errors import UserError
from care_eval.study.bounds import MAX_FLOPS, MIN_FLOPS

#: Each is a key of a grid, and the column of the cells table that it limits.
Unit = Literal["steps", "nfe", "flops"]
UNITS: tuple[Unit, ...] = ("steps", "nfe", "flops")
#: What a budget is called that a strategy overspends in its fewest steps, or at its cheapest setting.
UNMET = "cannot be met"


class Limit(NamedTuple):
    unit: Unit
    #: One sample may spend this much.
    amount: int

    def __str__(self) -> str:
        if self.unit == "nfe":
            return f"NFE {self.amount_text}"
        return f"{self.amount_text} {self.unit_text}"

    @property
    def is_budget(self) -> bool:
        """Whether a job has to find the steps that it affords."""
        return self.unit != "steps"

    @property
    def amount_text(self) -> str:
        """This is how a config or a flag would spell it."""
        return flops_text(self.amount, 12) if self.unit == "flops" else f"{self.amount:.12g}"

    @property
    def unit_text(self) -> str:
        return {"steps": "steps", "nfe": "passes", "flops": "FLOPs"}[self.unit]

    def spent_text(self, spent: float) -> str:
        number = flops_text(spent) if self.unit == "flops" else f"{spent:.0f}"
        return "1 pass" if (number, self.unit) == ("1", "nfe") else f"{number} {self.unit_text}"


def flops_text(flops: float, digits: int = 3) -> str:
    """Spells FLOPs as they can be typed, such as 2.74e14."""
    mantissa, exponent = f"{flops:.{digits - 1}e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def read_flops(given: object) -> int:
    """YAML reads 3e14 as text, and 3.0e+14 as a number."""
    try:
        number = float(str(given))
    except ValueError:
        number = 0
    if not MIN_FLOPS <= number <= MAX_FLOPS:
        bounds = f"from {flops_text(MIN_FLOPS)} to {flops_text(MAX_FLOPS)}"
        raise UserError(f"flops takes the FLOPs of one sample, {bounds}, as in 3e14; not {given!r}.")
    return round(number)
