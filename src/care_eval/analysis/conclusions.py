"""One conclusion from the tests of several metrics, and the sentence that says it.

No metric is safe alone: a collapse has the best perplexity, and MAUVE hardly sees impossible pairs of words. So a side
is better only if it clearly wins in one metric and may not be worse in any.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from care_eval.analysis.arms import Arm
from care_eval.analysis.groups import higher_is_better, is_text
from care_eval.analysis.paired import EQUIVALENT, Test
from care_eval.study.declarations.metric import metric_named, own_metrics

BETTER, WORSE, TRADE_OFF, OPEN, VOID = "better", "worse", "trade-off", "open", "void"
#: The protocol's four metrics, the main one first.
_OF_TEXT = ("mauve", "ppl", "self_bleu", "distinct_3")
_IN_PROSE = {"ppl": "perplexity", "score": "accuracy"}


class Terms(NamedTuple):
    """The terms on which A met B, in words."""

    a: str = ""
    b: str = ""
    #: It opens the sentence, as in "At 128 passes".
    where: str = ""
    #: What a side gives up that needs no test, as in "compute (219 passes against 128)". It cannot then be better.
    a_pays: tuple[str, ...] = ()
    b_pays: tuple[str, ...] = ()
    #: Clauses that end the sentence.
    remarks: tuple[str, ...] = ()
    #: Why the question was not asked, if it was not.
    void: str = ""
    #: Whether both sides wrote the same texts, which leaves nothing to test.
    identical: bool = False


def deciding_metrics(*arms: Arm) -> list[str]:
    """The metrics behind a conclusion on these arms. A task with only a plug-in's metrics goes by those."""
    usual = _OF_TEXT if is_text(arms[0]["task"]) else ("score",)
    measured = [metric for metric in usual if any(pd.notna(arm.mean(metric)) for arm in arms)]
    own = sorted({metric for arm in arms for metric in own_metrics(arm.rows) if higher_is_better(metric) is not None})
    return measured or own or [usual[0]]


def lead_of(metric: str, gap: float) -> float:
    """A gap of A minus B, turned so that it is above zero where A is the better."""
    return gap if higher_is_better(metric) else -gap


def clear(tests: Sequence[Test], verdict: str) -> list[Test]:
    """The significant wins, or losses, that are not known to be too small to matter."""
    return [test for test in tests if test["verdict"] == verdict and test["size"] != EQUIVALENT]


def _doubts(tests: Sequence[Test], sign: int) -> list[Test]:
    """What keeps A from being better, or with a `sign` of -1 B: an estimated loss that matters, or no estimate."""
    return [test for test in tests if not sign * lead_of(test["metric"], test["gap"]) > -_smallest(test)]


def _smallest(test: Test) -> float:
    return float(test["smallest_gap"]) if test["smallest_gap"] > 0 else 1e-12


def _is_equivalent(test: Test) -> bool:
    """Where all of n items got equal marks there is no interval, but under 3 in n would differ, with 95% confidence."""
    marks_agree = test.get("unit") == "item" and test["gap"] == test.get("se") == 0
    return bool(test["size"] == EQUIVALENT or (marks_agree and 3 / test["units"] < test["smallest_gap"]))


def word_for(tests: Sequence[Test], terms: Terms) -> str:
    """The `tests` are those of the `deciding_metrics`, under one correction."""
    if terms.void:
        return VOID
    wins, losses = clear(tests, "win"), clear(tests, "loss")
    if terms.identical or all(map(_is_equivalent, tests)):
        # What a side pays for the same quality then decides.
        by_payer = {(False, False): EQUIVALENT, (True, False): WORSE, (False, True): BETTER, (True, True): TRADE_OFF}
        return by_payer[bool(terms.a_pays), bool(terms.b_pays)]
    if (wins and (losses or terms.a_pays)) or (losses and terms.b_pays):
        return TRADE_OFF
    if wins and not _doubts(tests, 1):
        return BETTER
    if losses and not _doubts(tests, -1):
        return WORSE
    return OPEN


def sentence_for(word: str, tests: Sequence[Test], terms: Terms, *remarks: str) -> str:
    """The `remarks` go before those of the terms. Empty ones are left out."""
    clauses = [] if word == VOID else filter(None, (*remarks, *terms.remarks))
    return f"{terms.where}, {'; '.join([_claim(word, tests, terms), *clauses])}."


def gains_and_losses(tests: Sequence[Test], terms: Terms) -> tuple[list[str], list[str]]:
    """What A clearly gains and gives up, in the words of its sentence."""
    wins, losses = (map(with_values, clear(tests, verdict)) for verdict in ("win", "loss"))
    return [*wins, *terms.b_pays], [*losses, *terms.a_pays]


def _claim(word: str, tests: Sequence[Test], terms: Terms) -> str:
    a, b = terms.a, terms.b
    wins, losses = (list(map(with_values, clear(tests, verdict))) for verdict in ("win", "loss"))
    if word == VOID:
        return f"nothing follows about {a} and {b}, since {terms.void}"
    if word == TRADE_OFF:
        gained, lost = map(in_a_list, gains_and_losses(tests, terms))
        return f"{a} trades {lost} for {gained}, compared with {b}"
    if word in (BETTER, WORSE) and not (wins or losses):
        return f"{a} is {word} than {b} in {in_a_list(terms.a_pays or terms.b_pays)}, at an equivalent quality"
    if word in (BETTER, WORSE):
        found, other = (wins, WORSE) if word == BETTER else (losses, BETTER)
        rest = f", and no {other} in the other metrics by a gap that matters" if len(found) < len(tests) else ""
        return f"{a} is {word} than {b} in {in_a_list(found)}{rest}"
    if word == OPEN:
        paid = (f"{name} pays in {in_a_list(costs)}" for name, costs in ((a, terms.a_pays), (b, terms.b_pays)) if costs)
        return "; ".join([_open_claim(tests, terms), *paid])
    if terms.identical:
        return f"{a} and {b} write the same texts"
    return f"{a} and {b} are equivalent: any gap in {in_a_list(map(with_values, tests))} is too small to matter"


def _open_claim(tests: Sequence[Test], terms: Terms) -> str:
    for verdict, sign, leads, other in (("win", 1, "leads", WORSE), ("loss", -1, "trails", BETTER)):
        if found := clear(tests, verdict):
            doubts = _doubts(tests, sign)
            sure, unsure = (in_a_list(map(with_values, each)) for each in (found, doubts))
            return f"{terms.a} {leads} {terms.b} in {sure}, but may be {other} in {unsure}; {_to_settle(doubts)}"
    unsettled = [test for test in tests if not _is_equivalent(test)]
    metrics = in_a_list(map(with_values, unsettled))
    return f"it is open whether {terms.a} differs from {terms.b} in {metrics}; {_to_settle(unsettled)}"


def _to_settle(tests: Sequence[Test]) -> str:
    if lacking := [test for test in tests if pd.isna(test["gap"])]:
        names = in_a_list([metric_name(test["metric"]) for test in lacking])
        return f"some cells have too little text, or no seed in common, for {names}"
    things = "items" if tests[0]["unit"] == "item" else "samples a side"
    counts = [test["more_samples"] for test in tests if pd.notna(test["more_samples"])]
    if len(counts) == len(tests):
        return f"about {_rounded_up(max(counts)):,} more {things} would settle it"
    if counts:
        return f"settling it would take at least {_rounded_up(max(counts)):,} more {things}"
    if all(pd.isna(test["p"]) for test in tests):
        return f"a test needs more {'items' if things == 'items' else 'samples or seeds'}"
    return f"no number of {things} can be advised"


def _rounded_up(count: float) -> int:
    """Two digits are more than the estimate deserves."""
    step = 10 ** max(0, len(str(int(count))) - 2)
    return int(-(-count // step) * step)


def metric_name(metric: str) -> str:
    declared = metric_named(metric)
    return _IN_PROSE.get(metric) or declared.short_label or declared.label


def value_text(value: float, digits: int = 2) -> str:
    """It has that many significant digits, and all of its whole part."""
    if pd.isna(value):
        return "no value"
    size = math.floor(math.log10(abs(value))) if abs(value) >= 1e-4 else 0
    return f"{value:.{max(0, digits - 1 - size)}f}"


def against(one: float, other: float) -> str:
    """Both values, with more digits where rounding would distort their gap."""
    if pd.isna(one) and pd.isna(other):
        return "no values"
    digits = 3 if abs(one - other) < 0.05 * max(abs(one), abs(other)) else 2
    return f"{value_text(one, digits)} against {value_text(other, digits)}"


def with_values(test: Test) -> str:
    """As in "MAUVE (0.94 against 0.86)", with A's value first. A test of one part of two curves has an `at`."""
    return f"{metric_name(test['metric'])}{test.get('at', '')} ({against(test['a_mean'], test['b_mean'])})"


def in_a_list(words: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} and {last}" if first else last
