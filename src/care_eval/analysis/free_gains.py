"""Whether the baseline gets a strategy's gain by changing only its temperature, which costs no pass."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from care_eval.analysis.conclusions import (
    BETTER,
    OPEN,
    TRADE_OFF,
    WORSE,
    Terms,
    Test,
    clear,
    in_a_list,
    lead_of,
    metric_name,
    value_text,
    word_for,
)
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.pairing import TEMPERATURES, Arm, Pair, arms_of
from care_eval.analysis.verdicts import EQUIVALENT, concluded, judged_pair
from care_eval.study.declarations.axis import optional_in

AS_A_RESULT = {WORSE: "is worse", TRADE_OFF: "is a trade-off", EQUIVALENT: "is equivalent", OPEN: "has no clear lead"}
HOLDS = "that holds against the baseline's best temperature too"


class FreeGain(NamedTuple):
    #: The baseline's temperature at which the gain does not hold, as in "unmask_temp 0.5". Empty if there is none.
    at: str = ""
    #: What the conclusion's sentence says of it.
    clause: str = ""


class _Rival(NamedTuple):
    arm: Arm
    word: str
    #: The tests against it in the metrics of the gain, where it is ahead or behind by too little to matter.
    matched: list[Test]
    lead: float


class OtherTemperatures:
    def __init__(self, levels: pd.DataFrame, errors: ErrorsByDocument) -> None:
        """`levels` are all of a study's cells, `by_level`."""
        self._levels, self._errors = levels, errors.unpaired()
        self._arms: dict[tuple[str, str], list[Arm]] = {}

    def against(self, pair: Pair, tests: Sequence[Test], word: str) -> FreeGain:
        """`tests` and `word` are the pair's own."""
        if word not in (BETTER, TRADE_OFF) or not (others := self._others(pair)):
            return FreeGain()
        main, gains = tests[0], [test["metric"] for test in clear(tests, "win")]
        # A temperature at which the baseline falls behind itself in the main metric is not its best.
        behind = (lead_of(main["metric"], main["b_mean"] - arm.mean(main["metric"])) for arm in others)
        others = [arm for arm, by in zip(others, behind, strict=True) if not by >= main["smallest_gap"]]
        unbeaten = [rival for arm in others if (rival := self._rival(pair.a, arm, tests, gains)).word != BETTER]
        if not unbeaten:
            return FreeGain(clause=HOLDS if word == BETTER else "")
        best = max(unbeaten, key=lambda rival: (len(rival.matched), -rival.lead))
        at = in_a_list([f"{name} {best.arm[name]:g}" for name in TEMPERATURES if best.arm[name] != pair.b[name]])
        if best.matched:
            gained = [f"{metric_name(t['metric'])} {value_text(t['b_mean'])}" for t in best.matched]
            return FreeGain(at, f"but the baseline gets {in_a_list(gained)} for free, at {at}")
        if word == BETTER:
            return FreeGain(at, f"but against the baseline at {at} it {AS_A_RESULT[best.word]}")
        return FreeGain()

    def _others(self, pair: Pair) -> list[Arm]:
        """The baseline at each other temperature at which it has the strategy's compute."""
        levels, key = self._levels, (pair.b["setup"], pair.b["strategy"])
        if key not in self._arms:
            self._arms[key] = arms_of(levels[(levels["setup"] == key[0]) & (levels["strategy"] == key[1])])
        found: dict[tuple[float, ...], Arm] = {}
        for arm in self._arms[key]:
            is_alike = all(arm[name] == pair.b[name] for name in optional_in(levels))
            as_costly = Pair({}, pair.a, arm).equal_compute or Pair({}, pair.b, arm).equal_compute
            if is_alike and as_costly and arm.temperatures != pair.b.temperatures and arm.samples != pair.a.samples:
                found.setdefault(arm.temperatures, arm)
        return list(found.values())

    def _rival(self, own: Arm, arm: Arm, tests: Sequence[Test], gains: Sequence[str]) -> _Rival:
        rows = [judged_pair(own.rows, arm.rows, test["metric"], self._errors, test["smallest_gap"]) for test in tests]
        against = concluded(pd.DataFrame(rows), of_first=True).to_dict("records")
        leads = [lead_of(test["metric"], test["gap"]) for test in against]
        matched = [
            t for t, lead in zip(against, leads, strict=True) if t["metric"] in gains and lead < t["smallest_gap"]
        ]
        # What costs the baseline another metric, as a collapse does, is not free.
        for test, other, lead in zip(tests, against, leads, strict=True):
            behind_itself = lead_of(test["metric"], test["b_mean"] - other["b_mean"])
            if min(lead, behind_itself) >= test["smallest_gap"]:
                matched = []
        return _Rival(arm, word_for(against, Terms("", "", "")), matched, leads[0])
