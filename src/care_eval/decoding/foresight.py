"""The cost of a strategy for an estimate, which needs hundreds of step counts. Nothing that is stored rests on it.

The protocol's strategies commit and remask as many tokens whatever the model says, so their steps can be followed with
whole numbers in the place of canvases. Every other strategy is run.
"""

from functools import cache
from itertools import accumulate

from care_eval.decoding.budgets import Affordable, Cost, affordable_steps, count_passes
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import WARM_UP, RemaskingRule, share_of

# The fewest steps of which one is a warm-up.
_WITH_WARM_UP = 4


@cache
def foreseen_steps(procedure: Procedure, length: int, budget: int) -> Affordable | None:
    return affordable_steps(procedure, length, budget, lambda each, steps: foreseen_cost(each, length, steps))


@cache
def foreseen_cost(procedure: Procedure, length: int, steps: int) -> Cost:
    """Equal to `count_passes`."""
    if not _is_of_protocol(procedure, length):
        return count_passes(procedure, length, steps)
    visible = _visible_after_each_step(procedure, length, steps)
    if procedure.is_twin:
        goals = list(accumulate(reversed(visible), min))
        # It has a pass for each goal that it rises to, and one that fills.
        nfe = len({*goals, length} - {0})
    else:
        nfe = _drafts(visible, length) + _passes_of_rule(procedure, length, steps, len(visible))
    return Cost(float(nfe), nfe, len(visible))


def _is_of_protocol(procedure: Procedure, length: int) -> bool:
    rule = procedure.rule
    is_plain = procedure == Procedure(rule=rule, is_twin=procedure.is_twin)
    # Under one token's share of the canvas, a rule remasks at random.
    is_steady = rule is None or (isinstance(rule, RemaskingRule) and share_of(rule.fraction, length) > 0)
    # A canvas of one token is whole before a warm-up ends, so short runs would not show the later steps.
    return length > 1 and is_steady and is_plain and not procedure.adaptive


def _visible_after_each_step(procedure: Procedure, length: int, steps: int) -> list[int]:
    counts, visible = [], 0
    for index in range(steps):
        if visible == length:
            break
        visible += max(1, (length - visible) // (steps - index))
        if isinstance(procedure.rule, RemaskingRule) and index >= share_of(WARM_UP, steps):
            visible -= share_of(procedure.rule.fraction, visible)
        counts.append(visible)
    return counts


def _drafts(visible: list[int], length: int) -> int:
    """One a step, and one that fills what is left."""
    return len(visible) + (visible[-1] < length)


def _passes_of_rule(procedure: Procedure, length: int, steps: int, used: int) -> int:
    """What a rule asks for in a step of the warm-up, and in a later one, is counted in two short runs."""

    def counted(few: int) -> int:
        drafts = _drafts(_visible_after_each_step(procedure, length, few), length)
        return count_passes(procedure, length, few).max_nfe - drafts

    later = counted(1)
    warming = counted(_WITH_WARM_UP) - (_WITH_WARM_UP - 1) * later
    warm_up = min(used, share_of(WARM_UP, steps))
    return warm_up * warming + (used - warm_up) * later
