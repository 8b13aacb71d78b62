"""Whether a vote of several cheap answers of the baseline, within a strategy's compute, does as well as it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import limit_of
from care_eval.analysis.conclusions import BETTER, VOID, Terms, Test, in_a_list, value_text, word_for
from care_eval.analysis.free_gains import AS_A_RESULT
from care_eval.analysis.groups import ITEMS, item_means, strategies_of
from care_eval.analysis.paired import BY_SEED
from care_eval.analysis.pairing import TEMPERATURES, Arm, Pair, arms_of
from care_eval.analysis.several_answers import RESULTS, TEXTS, votes_by_item, why_not_pooled
from care_eval.analysis.verdicts import concluded, judged_pair
from care_eval.study.limit import Limit
from care_eval.study.strategies import parse_strategy

# A vote may pass its budget by as much as a strategy that is called matched.
_SLACK = 1.05


class Voters(Arm):
    @cached_property
    def by_item(self) -> np.ndarray:
        return votes_by_item(self.rows)


class Vote(NamedTuple):
    voters: Voters
    k: int
    #: What the k answers cost, in words.
    cost: str


class RivalVote(NamedTuple):
    #: The best vote that the strategy does not beat, as in "4 × none at 16 steps". Empty if there is none.
    name: str = ""
    #: What the conclusion's sentence says of it.
    clause: str = ""


class CheapVotes:
    def __init__(self, levels: pd.DataFrame) -> None:
        """`levels` are all of a study's cells, `by_level`."""
        self._levels = levels.dropna(subset=RESULTS) if RESULTS in levels else levels.head(0)
        self._voters: dict[tuple[str, str], list[Voters]] = {}

    def against(self, pair: Pair, tests: Sequence[Test], word: str) -> RivalVote:
        """`tests` and `word` are the pair's own. Holm's correction runs over the votes that its compute pays for."""
        if word == VOID or not (votes := list(self._affordable(pair))):
            return RivalVote()
        own = _as_one_seed(item_means(pair.a.rows[ITEMS]))
        rivals = (_as_one_seed(vote.voters.by_item[:, vote.k - 1]) for vote in votes)
        rows = [judged_pair(own, rival, "score", BY_SEED, tests[0]["smallest_gap"]) for rival in rivals]
        against = concluded(pd.DataFrame(rows), of_first=True).to_dict("records")
        words = [word_for([test], Terms("", "", "")) for test in against]
        unbeaten = [place for place, each in enumerate(words) if each != BETTER]
        best = max(unbeaten or range(len(votes)), key=lambda place: against[place]["b_mean"])
        vote, accuracy = votes[best], value_text(against[best]["b_mean"])
        voters = _described(vote.voters, pair.b)
        named = f"a vote of {vote.k} answers of {voters} (accuracy {accuracy} in {vote.cost})"
        if not unbeaten:
            clause = f"it beats the study's best vote within that compute, {named}"
            return RivalVote(clause=clause if word == BETTER else "")
        clause = f"against {named} it {AS_A_RESULT[words[best]]}"
        return RivalVote(f"{vote.k} × {voters}", f"but {clause}" if word == BETTER else clause)

    def _affordable(self, pair: Pair) -> Iterator[Vote]:
        """Of each way to run the baseline, the most answers that the strategy's compute pays for."""
        budget = limit_of(pair.a.rows) if pair.a["budgeted"] else None
        unit, amount = budget or ("nfe", pair.a.nfe)
        for voters in self._voters_like(pair.b):
            # This also passes over cells whose FLOPs were not counted.
            if 2 * (cost := voters.mean(unit)) <= _SLACK * amount:
                k = min(int(_SLACK * amount / cost), voters.by_item.shape[1])
                yield Vote(voters, k, Limit(unit, 0).spent_text(k * cost))

    def _voters_like(self, baseline: Arm) -> list[Voters]:
        """Its method at any pace and temperature. Its blocks and its cache stay, so that a pass costs the same."""
        if (key := (baseline["setup"], baseline["strategy"])) not in self._voters:
            own, rows = parse_strategy(key[1]), self._levels[self._levels["setup"] == key[0]]
            alike = [(each.method, each.common) == (own.method, own.common) for each in strategies_of(rows)]
            found: dict[Any, Voters] = {}
            for arm in (arm for _, same in rows.loc[alike].groupby("strategy") for arm in arms_of(same)):
                if arm.rows[TEXTS].nunique() > 1 and not why_not_pooled(arm.rows):
                    found.setdefault(arm.samples, Voters(arm.rows))
            self._voters[key] = list(found.values())
        return self._voters[key]


def _as_one_seed(scores: np.ndarray) -> pd.DataFrame:
    """Each item's mean over seeds, or over their subsets, is what is paired. So the sides need share no seed."""
    return pd.DataFrame({"score": [scores.mean()], ITEMS: [scores]})


def _described(voters: Arm, baseline: Arm) -> str:
    temperatures = [f"{name} {voters[name]:g}" for name in TEMPERATURES if voters[name] != baseline[name]]
    return f"{voters['strategy']} at {in_a_list([voters['level'], *temperatures])}"
