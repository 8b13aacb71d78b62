"""One method's whole curve against others: a test for each metric, and a conclusion for each pair of curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.budgets import MATCHED
from care_eval.analysis.conclusions import (
    BETTER,
    OPEN,
    TRADE_OFF,
    WORSE,
    Conclusion,
    Terms,
    Test,
    clear,
    conclude,
    deciding_metrics,
    in_a_list,
    lead_of,
    metric_name,
    word_for,
)
from care_eval.analysis.curve_noise import Sample
from care_eval.analysis.curve_pairing import CurvePair
from care_eval.analysis.curve_readings import NO_READING, mean_between, read_curves
from care_eval.analysis.curves import COST_NAMES, Curve
from care_eval.analysis.free_gains import AS_A_RESULT, HOLDS
from care_eval.analysis.groups import distance_of, higher_is_better, join_notes, judged_metrics
from care_eval.analysis.pairing import TEMPERATURES, Arm, Pair
from care_eval.analysis.terms import terms_of
from care_eval.analysis.verdicts import UNCLEAR, concluded, sized
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import flops_text

# Costs within this share count as one.
_SAME_COST = 0.05


def curve_table(
    pairs: Sequence[CurvePair], sample: Sample, metrics: Sequence[str] | None, gaps: Mapping[str, float]
) -> pd.DataFrame:
    """A row for each pair and metric. `gap` is A minus B, and `cost_ratio` A's cost over B's.

    The corrections are those of `comparison_table`.
    """

    def tests_of(pair: CurvePair, names: Sequence[str]) -> list[dict[str, Any]]:
        return [tested(*pair.curves, pair.cost, name, len(_deciding(pair))) for name in names]

    @cache
    def tested(a: Curve, b: Curve, cost: str, metric: str, deciding: int) -> dict[str, Any]:
        return curve_test(a, b, cost, metric, sample, gaps.get(metric), ALPHA / deciding)

    def verdicts(*among: CurvePair) -> list[list[Any]]:
        rows = [test | {"pair": place} for place, each in enumerate(among) for test in tests_of(each, _deciding(each))]
        return [own.to_dict("records") for _, own in concluded(pd.DataFrame(rows), of_first=True).groupby("pair")]

    rows = []
    for place, (pair, tests) in enumerate(zip(pairs, verdicts(*pairs), strict=True)):
        rivals = ((other, verdicts(other)[0]) for other in map(pair.against, pair.rivals))
        about = dict(zip(("conclusion", "sentence"), _conclusion(pair, tests, rivals), strict=True)) | pair.setting
        for name, arm, curve in zip("ab", (pair.a, pair.b), pair.curves, strict=True):
            about |= {name: curve.name} | {f"{name}_{axis}": arm[axis] for axis in curve.levels}
            about |= {f"{name}_token_temp": arm["token_temp"]} if arm.rows["token_temp"].nunique() == 1 else {}
        rows += [about | test | {"pair": place} for test in tests_of(pair, metrics or judged_metrics(pair.a.rows))]
    by_metric = pd.DataFrame(rows).groupby("metric", sort=False)
    table = pd.concat([concluded(same, of_first=True) for _, same in by_metric], ignore_index=True)
    table["crossings"] = [[crossing.cost for crossing in crossings] for crossings in table["crossings"]]
    return table.drop(columns="joint_gap").sort_values("pair", kind="stable", ignore_index=True)


def _deciding(pair: CurvePair) -> list[str]:
    return deciding_metrics(pd.concat([pair.a.rows, pair.b.rows]))


def curve_test(
    a: Curve, b: Curve, cost: str, metric: str, sample: Sample, smallest: float | None = None, alpha: float = ALPHA
) -> dict[str, Any]:
    """It uses the points that have the metric at all of their seeds, and the seeds that those share."""
    sides = [[point for point in curve.points if point[metric].notna().all()] for curve in (a, b)]
    points, notes = [*sides[0], *sides[1]], [metric_named(metric).caveat]
    if lacking := len(a.points) + len(b.points) - len(points):
        notes.append(f"{lacking} of the points lack a value, and are left out")
    seeds = sorted(set.intersection(*(set(point.index) for point in points))) if points else []
    row: dict[str, Any] = {"metric": metric, "cost": cost, "a_points": len(sides[0]), "b_points": len(sides[1])}
    reading, unit, units, samples = NO_READING, "seed", len(seeds), math.nan
    if seeds and min(map(len, sides)) > 1:
        sampled = sample([point.loc[seeds] for point in points], cost, metric)
        unit, units, samples = sampled.unit, sampled.units, sampled.samples
        reading = read_curves(sampled.split(len(sides[0])), units - 1, higher_is_better(metric), alpha)
        notes.append(sampled.notes)
    if math.isnan(reading.gap.p):
        notes.append(f"no test: it needs a shared range of cost, and {unit}s that differ in their gap")
    row |= {name: getattr(reading, name) for name in ("start", "end", "a_mean", "b_mean")} | reading.gap._asdict()
    row |= dict(zip(("cost_ratio", "cost_ratio_low", "cost_ratio_high"), reading.ratio, strict=True))
    row |= {"crossings": reading.crossings, "unit": unit, "units": units, "df": units - 1, "samples": samples}
    human = pd.concat(a.points).get(metric_named(metric).human_column, pd.Series()).mean()
    return row | sized(metric, row, (reading.a_mean, reading.b_mean), human, smallest) | {"notes": join_notes(*notes)}


def _conclusion(pair: CurvePair, tests: list[Test], rivals: Iterator[tuple[CurvePair, list[Test]]]) -> Conclusion:
    a, b = (curve.name for curve in pair.curves)
    ranges = [[point[pair.cost].mean() for point in curve.points] for curve in pair.curves]
    start, end = max(map(min, ranges)), min(map(max, ranges))
    if not start * (1 + _SAME_COST) < end:
        apart = " against ".join(_span(min(costs), max(costs), pair.cost) for costs in ranges)
        clauses = [f"The curves of {a} and {b} share no range of cost ({apart}), so run both at the same budgets"]
        return Conclusion(OPEN, f"{'; '.join([*clauses, *_savings(pair, tests if len(tests) == 1 else [])])}.")
    terms = terms_of(Pair(pair.setting, *(_mean_arm(curve, pair.cost, start, end) for curve in pair.curves)))
    levels = pair.curves[0].levels.items() & pair.curves[1].levels.items()
    where = f"From {_span(start, end, pair.cost)}" + "".join(f" at {name} {level:g}" for name, level in levels)
    terms = replace(terms, a=a, b=b, where=where, identical=terms.identical and ranges[0] == ranges[1])
    tests = [_over_whole_range(test, start, end) for test in tests]
    judged = _by_stretch(tests)
    word = word_for(judged, terms)
    # Of several metrics, one's saving may be quoted only where the others do not speak against it.
    quoted = tests if len(tests) == 1 else {BETTER: clear(tests, "win"), WORSE: clear(tests, "loss")}.get(word, [])
    remarks = [*_savings(pair, [] if word == TRADE_OFF or terms.identical else quoted), *_crossings(pair, tests)]
    if word == BETTER and (free := _at_other_temperatures(pair, tests[0], rivals)):
        remarks.append(free)
    return conclude(judged, replace(terms, remarks=(*remarks, *terms.remarks)))


def _over_whole_range(test: Test, start: float, end: float) -> Test:
    """A metric that lacks a value at an end of the range may be lost there, as where the filter rejects most texts."""
    if test["start"] <= start * (1 + _SAME_COST) and test["end"] >= end * (1 - _SAME_COST):
        return test
    return {**test, "gap": math.nan, "verdict": "inconclusive", "size": None, "crossings": []}


def _mean_arm(curve: Curve, cost: str, start: float, end: float) -> Arm:
    """The curve as if it were one cell that met a budget in the middle of the range."""
    rows, middle = pd.concat(curve.points), math.sqrt(start * end)
    costs = np.array([point[cost].mean() for point in curve.points])

    def mean(column: str) -> float:
        return mean_between(costs, np.array([point[column].mean() for point in curve.points]), start, end)

    means = {column: mean(column) for column in ("acceptance", *distance_of(rows)) if column in rows}
    means |= {column: mean(column) * middle / mean(cost) for column in ("nfe", "flops") if column in rows}
    limit = {"budgeted": True, "unit": cost, "amount": round(middle), "level": "", "status": MATCHED}
    return Arm(rows.assign(strategy=curve.strategy, **means, **limit))


def _by_stretch(tests: Sequence[Test]) -> list[Test]:
    """Where curves cross and each leads by a gap that matters, those leads take the place of their mean."""
    found: list[Test] = []
    for test in tests:
        leads = [each for crossing in test["crossings"] for each in (crossing.below, crossing.above)]
        peaks = sorted(pick(leads, key=lambda lead: lead.a - lead.b) for pick in (min, max)) if leads else []
        if not peaks or any(abs(a - b) < test["smallest_gap"] for _, a, b in peaks):
            found.append(test)
            continue
        for cost, a, b in peaks:
            at = f" at {_amount(cost, test['cost'])} {COST_NAMES[test['cost']]}"
            verdict = "win" if lead_of(test["metric"], a - b) > 0 else "loss"
            found.append(
                {**test, "a_mean": a, "b_mean": b, "gap": a - b, "size": UNCLEAR, "verdict": verdict, "at": at}
            )
    return found


def _savings(pair: CurvePair, tests: Sequence[Test]) -> Iterator[str]:
    """The first ratio of costs whose interval has an end on the side of 1."""
    for test in tests:
        numbers, words = [test[f"cost_ratio{end}"] for end in ("", "_low", "_high")], "times as many"
        if numbers[0] < 1:
            numbers, words = [1 / numbers[0], 1 / numbers[2], 1 / numbers[1]], "times fewer"
        if not math.isnan(numbers[1]):
            factor, least, most = (f"{number:.{1 if numbers[0] >= 1.5 else 2}f}" for number in numbers)
            interval = f"at least {least}" if math.isnan(numbers[2]) else f"{least} to {most}"
            saving = f"{factor} {words} {COST_NAMES[pair.cost]} at equal {metric_name(test['metric'])} ({interval})"
            yield f"{pair.curves[0].name} takes {saving}"
            return


def _crossings(pair: CurvePair, tests: Sequence[Test]) -> Iterator[str]:
    for test in (test for test in tests if test["crossings"]):
        costs = in_a_list([_amount(crossing.cost, pair.cost) for crossing in test["crossings"]])
        _, a, b = test["crossings"][-1].above
        leader = pair.curves[0 if lead_of(test["metric"], a - b) > 0 else 1].name
        curves = f"the curves of {metric_name(test['metric'])}"
        yield f"{curves} cross at about {costs} {COST_NAMES[pair.cost]}, beyond which {leader} leads"


def _at_other_temperatures(pair: CurvePair, main: Test, rivals: Iterator[tuple[CurvePair, list[Test]]]) -> str:
    """A temperature at which the baseline falls behind itself in the main metric is not its best."""
    said = ""
    for rival, tests in rivals:
        if not math.isnan(tests[0]["gap"]):
            word = word_for(_by_stretch(tests), Terms("", "", ""))
            if word != BETTER and lead_of(main["metric"], tests[0]["gap"] - main["gap"]) < main["smallest_gap"]:
                at = in_a_list([f"{name} {rival.b[name]:g}" for name in TEMPERATURES if rival.b[name] != pair.b[name]])
                return f"but against the baseline at {at} it {AS_A_RESULT[word]}"
            said = HOLDS
    return said


def _span(start: float, end: float, cost: str) -> str:
    return f"{_amount(start, cost)} to {_amount(end, cost)} {COST_NAMES[cost]}"


def _amount(amount: float, cost: str) -> str:
    return flops_text(amount, 2) if cost == "flops" else f"{amount:.{0 if amount >= 10 else 1}f}".removesuffix(".0")
