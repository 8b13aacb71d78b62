"""Whether the baseline gets a strategy's gain at no further cost: at another temperature, or by a vote of answers."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from care_eval.analysis.arms import TEMPERATURES, Arm, Pair, arms_of
from care_eval.analysis.budgets import TOLERANCE, by_level
from care_eval.analysis.conclusions import (
    BETTER,
    OPEN,
    TRADE_OFF,
    VOID,
    WORSE,
    Terms,
    clear,
    in_a_list,
    lead_of,
    metric_name,
    value_text,
    word_for,
)
from care_eval.analysis.groups import ITEMS, item_means, strategies_of
from care_eval.analysis.paired import BY_SEED, EQUIVALENT, ErrorsByDocument, Test, UnpairedErrors, paired
from care_eval.analysis.several_answers import RESULTS, TEXTS, votes_by_item, why_not_pooled
from care_eval.analysis.verdicts import concluded_together
from care_eval.study.declarations.axis import optional_in
from care_eval.study.limit import Limit, Unit
from care_eval.study.strategies import parse_strategy

HOLDS = "that holds against the baseline's best temperature too"
_AS_A_RESULT = {WORSE: "is worse", TRADE_OFF: "is a trade-off", EQUIVALENT: "is equivalent", OPEN: "has no clear lead"}


class Rival(NamedTuple):
    #: The one that the strategy does not beat, as in "unmask_temp 0.5" or "4 × none at 16 steps".
    name: str | None = None
    #: What the conclusion's sentence says of it.
    clause: str = ""


def is_other_temperature(pair: Pair, arm: Arm) -> bool:
    """Whether an arm of B's strategy is B at another temperature, and does not write A's very texts."""
    is_alike = all(arm[name] == pair.b[name] for name in ("setup", *optional_in(arm.rows)))
    return is_alike and arm.temperatures != pair.b.temperatures and arm.samples != pair.a.samples


def unbeaten_temperature(arm: Arm, baseline: Arm, word: str) -> Rival:
    at = in_a_list(_temperatures_unlike(arm, baseline))
    return Rival(at, f"but against the baseline at {at} it {_AS_A_RESULT[word]}")


def _temperatures_unlike(arm: Arm, baseline: Arm) -> list[str]:
    return [f"{name} {arm[name]:g}" for name in TEMPERATURES if arm[name] != baseline[name]]


class Rivals:
    """A study's other cells of a baseline. The `tests` and the `word` that its methods take are the pair's own."""

    def __init__(self, cells: pd.DataFrame, errors: ErrorsByDocument) -> None:
        self._levels, self._errors = by_level(cells), UnpairedErrors(errors)
        self._arms_like, self._votes = cache(self._find_arms_like), cache(_votes)

    def _find_arms_like(self, setup: str, strategy: str) -> list[Arm]:
        """Its method at any pace and temperature. Its blocks and its cache stay, so that a pass costs the same."""
        own, rows = parse_strategy(strategy), self._levels[self._levels["setup"] == setup]
        return arms_of(
            rows.loc[[(each.method, each.common) == (own.method, own.common) for each in strategies_of(rows)]]
        )

    def at_other_temperatures(self, pair: Pair, tests: Sequence[Test], word: str) -> Rival:
        if word not in (BETTER, TRADE_OFF) or not (others := self._other_temperatures(pair)):
            return Rival()
        main, unbeaten = tests[0], []
        for arm in others:
            # A temperature at which the baseline falls behind itself in the main metric is not its best.
            if lead_of(main["metric"], main["b_mean"] - arm.mean(main["metric"])) >= main["smallest_gap"]:
                continue
            again = [
                paired(pair.a.rows, arm.rows, each["metric"], self._errors, each["smallest_gap"]) for each in tests
            ]
            (against,) = concluded_together([again])
            if (result := word_for(against, Terms())) != BETTER:
                unbeaten.append((arm, result, _free_gains(tests, against), lead_of(main["metric"], against[0]["gap"])))
        if not unbeaten:
            return Rival(clause=HOLDS if word == BETTER else "")
        # The best has the most gains for free, and then leaves the strategy the least lead.
        arm, result, gains, _ = max(unbeaten, key=lambda each: (len(each[2]), -each[3]))
        rival = unbeaten_temperature(arm, pair.b, result)
        if gains:
            return Rival(rival.name, f"but the baseline gets {in_a_list(gains)} for free, at {rival.name}")
        return rival if word == BETTER else Rival()

    def _other_temperatures(self, pair: Pair) -> list[Arm]:
        """The baseline at each other temperature at which it has the strategy's compute."""
        found: dict[tuple[float, ...], Arm] = {}
        for arm in self._arms_like(pair.b["setup"], pair.b.strategy):
            as_costly = Pair({}, pair.a, arm).equal_compute or Pair({}, pair.b, arm).equal_compute
            if arm.strategy == pair.b.strategy and as_costly and is_other_temperature(pair, arm):
                found.setdefault(arm.temperatures, arm)
        return list(found.values())

    def by_vote(self, pair: Pair, tests: Sequence[Test], word: str) -> Rival:
        """Holm's correction runs over the votes that the strategy's compute pays for."""
        if word == VOID or RESULTS not in self._levels or not (votes := list(self._affordable_votes(pair))):
            return Rival()
        own, smallest = _as_one_seed(item_means(pair.a.rows[ITEMS])), tests[0]["smallest_gap"]
        sides = (_as_one_seed(self._votes(voters)[:, k - 1]) for voters, k, _ in votes)
        against = concluded_together([[paired(own, side, "score", BY_SEED, smallest)] for side in sides])
        words, scores = [word_for(each, Terms()) for each in against], [test["b_mean"] for (test,) in against]
        best = max(range(len(votes)), key=lambda place: (words[place] != BETTER, scores[place]))
        voters, k, cost = votes[best]
        who = f"{voters.strategy} at {in_a_list([voters['level'], *_temperatures_unlike(voters, pair.b)])}"
        vote = f"a vote of {k} answers of {who} (accuracy {value_text(scores[best])} in {cost})"
        if words[best] == BETTER:
            return Rival(clause=f"it beats the study's best vote within that compute, {vote}" if word == BETTER else "")
        clause = f"against {vote} it {_AS_A_RESULT[words[best]]}"
        return Rival(f"{k} × {who}", f"but {clause}" if word == BETTER else clause)

    def _affordable_votes(self, pair: Pair) -> Iterator[tuple[Arm, int, str]]:
        """Of each way to run the baseline: the most answers that the strategy's compute pays for, and their cost."""
        is_budget = pair.a["budgeted"]
        unit: Unit = pair.a["unit"] if is_budget else "nfe"
        # A vote may pass its budget by as much as a strategy that is called matched.
        allowed, seen = (1 + TOLERANCE) * (pair.a["amount"] if is_budget else pair.a.nfe), set()
        for arm in self._arms_like(pair.b["setup"], pair.b.strategy):
            # This also passes over cells whose FLOPs were not counted.
            if 2 * (cost := arm.mean(unit)) <= allowed and arm.samples not in seen and self._votes(arm).size:
                seen.add(arm.samples)
                k = min(int(allowed / cost), self._votes(arm).shape[1])
                yield arm, k, Limit(unit, 0).spent_text(k * cost)


def _free_gains(tests: Sequence[Test], against: Sequence[Test]) -> list[str]:
    """The strategy's gains in `tests` that a rival has too, each with the rival's value."""
    gains = []
    for test, other in zip(tests, against, strict=True):
        metric, smallest = test["metric"], test["smallest_gap"]
        lead = lead_of(metric, other["gap"])
        # What costs the baseline another metric, as a collapse does, is not free.
        if min(lead, lead_of(metric, test["b_mean"] - other["b_mean"])) >= smallest:
            return []
        if clear([test], "win") and lead < smallest:
            gains.append(f"{metric_name(metric)} {value_text(other['b_mean'])}")
    return gains


def _votes(arm: Arm) -> np.ndarray:
    """As `votes_by_item`, or empty if its seeds give no independent answers that can be compared."""
    seeds = arm.rows.dropna(subset=RESULTS)
    can_vote = len(seeds) and seeds[TEXTS].nunique() > 1 and not why_not_pooled(seeds)
    return votes_by_item(seeds) if can_vote else np.empty(0)


def _as_one_seed(scores: np.ndarray) -> pd.DataFrame:
    """Each item's mean over seeds, or over their subsets, is what is paired. So the sides need share no seed."""
    return pd.DataFrame({"score": [scores.mean()], ITEMS: [scores]})
