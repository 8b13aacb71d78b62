"""Which values of a table a paper may set in bold. The best perplexity alone would reward a collapse."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import pandas as pd

from care_eval.analysis.budgets import by_level, with_mean_steps, without_missed
from care_eval.analysis.comparison import deciding_tests
from care_eval.analysis.conclusions import BETTER, WORSE, Test, deciding_metrics, lead_of, word_for
from care_eval.analysis.groups import held_equal, setting_columns
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.pairing import Arm, Pair
from care_eval.analysis.terms import terms_of
from care_eval.study.declarations.metric import metric_named


def leaders(table: pd.DataFrame, cells: pd.DataFrame, errors: ErrorsByDocument) -> pd.DataFrame:
    """For a table of means, a column for each deciding metric that marks the values in bold.

    Rivals are the rows at equal compute and temperature. A row needs the conclusion `better` against one of them, and
    `worse` against none. Its value is then marked wherever no rival has a significantly better one.
    """
    compute = next((name for name in ("level", "budget", "steps") if name in table), None)
    marks = pd.DataFrame(index=table.index)
    if compute is None or "strategy" not in table or "seed" in table or table.empty:
        return marks
    shared = [name for name in (*setting_columns(table), *held_equal(cells)) if name in table]
    levels = without_missed(with_mean_steps(cells) if compute == "steps" else by_level(cells))
    if compute not in levels:
        # No budget could be met.
        return marks
    seeds = dict(list(levels.groupby([*shared, "strategy", compute])))
    for _, rows in table.groupby(shared):
        keys = zip(rows.index, rows[[*shared, "strategy", compute]].itertuples(index=False, name=None), strict=True)
        shown = {place: Arm(seeds[key].set_index("seed")) for place, key in keys if key in seeds}
        for place, metric in _leading(shown, errors):
            marks.loc[place, metric] = True
    return marks.eq(True)[[metric for metric in marks if metric in table]]


def _leading(arms: dict[int, Arm], errors: ErrorsByDocument) -> Iterator[tuple[int, str]]:
    pairs = {(a, b): Pair({}, arms[a], arms[b]) for a, b in combinations(arms, 2)}
    rivals = {places: pair for places, pair in pairs.items() if pair.equal_compute}
    better, worse, behind = set[int](), set[int](), set[tuple[int, str]]()
    for (a, b), tests in zip(rivals, deciding_tests(list(rivals.values()), errors), strict=True):
        if (word := word_for(tests, terms_of(rivals[a, b]))) in (BETTER, WORSE):
            better.add(a if word == BETTER else b)
            worse.add(b if word == BETTER else a)
        behind |= {(a, metric) for metric in _with_verdict(tests, "loss")}
        behind |= {(b, metric) for metric in _with_verdict(tests, "win")}
    for place in better - worse:
        for metric in deciding_metrics(arms[place].rows):
            if (place, metric) not in behind and not _is_past_human(arms[place], metric):
                yield place, metric


def _with_verdict(tests: Sequence[Test], verdict: str) -> list[str]:
    return [test["metric"] for test in tests if test["verdict"] == verdict]


def _is_past_human(arm: Arm, metric: str) -> bool:
    """Whether it is further in the better direction than human text is, by a gap that matters."""
    declared = metric_named(metric)
    if not declared.human_is_goal or declared.human_column not in arm.rows:
        return False
    human = arm.mean(declared.human_column)
    return lead_of(metric, arm.mean(metric) - human) > (declared.gap or (declared.relative_gap or 0) * human)
