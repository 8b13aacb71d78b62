"""A budget is one whole number: of passes or, from MIN_FLOPS on, of FLOPs a sample."""

from care_eval.errors import UserError
from care_eval.study.limits import MAX_FLOPS, MIN_FLOPS


def in_flops(budget: float) -> bool:
    return bool(budget >= MIN_FLOPS)


def unit_of(budget: float) -> str:
    """The grid's key for it, which is also the column that it limits."""
    return "flops" if in_flops(budget) else "nfe"


def flops_text(flops: float, digits: int = 3) -> str:
    """As it can be typed, such as 2.74e14."""
    mantissa, exponent = f"{flops:.{digits - 1}e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def budget_text(budget: float) -> str:
    return flops_text(budget, 12) if in_flops(budget) else f"{budget:.12g}"


def budget_name(budget: float) -> str:
    return f"{budget_text(budget)} FLOPs" if in_flops(budget) else f"NFE {budget_text(budget)}"


def spent_text(spent: float, budget: float) -> str:
    """With the budget's unit."""
    return f"{flops_text(spent)} FLOPs" if in_flops(budget) else f"{spent:.0f} passes"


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
