"""One method's whole curve against others: a test for each metric, and a conclusion for each pair of curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import pandas as pd

from care_eval.analysis.arms import Arm, Pair
from care_eval.analysis.budgets import MATCHED, TOLERANCE
from care_eval.analysis.conclusions import (
    BETTER,
    OPEN,
    TRADE_OFF,
    WORSE,
    Terms,
    clear,
    deciding_metrics,
    in_a_list,
    lead_of,
    metric_name,
    sentence_for,
    word_for,
)
from care_eval.analysis.curve_readings import Reading, Sample, mean_between, read_curves
from care_eval.analysis.curves import COST_NAMES, Curve, CurvePair
from care_eval.analysis.groups import at_shared_seeds, distance_of, higher_is_better, join_notes, judged_metrics
from care_eval.analysis.paired import UNCLEAR, Test, sized
from care_eval.analysis.rivals import HOLDS, unbeaten_temperature
from care_eval.analysis.terms import terms_of
from care_eval.analysis.verdicts import concluded, concluded_together
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import flops_text

# B's curves at its other temperatures, each with A's deciding tests against it.
_Rivals = Iterator[tuple[Curve, list[Test]]]


def curve_table(
    pairs: Sequence[CurvePair], sample: Sample, metrics: Sequence[str] | None, gaps: Mapping[str, float]
) -> pd.DataFrame:
    """A row for each pair and metric. `gap` is A minus B, and `cost_ratio` A's cost over B's.

    The corrections are those of `comparison_table`.
    """

    @cache
    def tested(a: Curve, b: Curve, cost: str, metric: str) -> Test:
        return _curve_test(a, b, cost, metric, sample, gaps.get(metric))

    def deciding(a: Curve, b: Curve, cost: str) -> list[Test]:
        return [tested(a, b, cost, metric) for metric in deciding_metrics(a, b)]

    rows, verdicts = [], concluded_together([deciding(pair.a, pair.b, pair.cost) for pair in pairs])
    for place, (pair, tests) in enumerate(zip(pairs, verdicts, strict=True)):
        rivals = ((rival, concluded_together([deciding(pair.a, rival, pair.cost)])[0]) for rival in pair.rivals)
        about = dict(zip(("conclusion", "sentence"), _conclusion(pair, tests, rivals), strict=True)) | pair.setting
        for name, curve in (("a", pair.a), ("b", pair.b)):
            about |= {name: curve.name} | {f"{name}_{axis}": level for axis, level in curve.levels.items()}
            if curve.rows["token_temp"].nunique() == 1:
                about[f"{name}_token_temp"] = curve["token_temp"]
        for metric in metrics or judged_metrics(pair.a.rows):
            rows.append(about | tested(pair.a, pair.b, pair.cost, metric) | {"pair": place})
    by_metric = pd.DataFrame(rows).groupby("metric", sort=False)
    table = pd.concat([concluded(same, of_first=True) for _, same in by_metric], ignore_index=True)
    table["crossings"] = [[crossing.cost for crossing in crossings] for crossings in table["crossings"]]
    return table.drop(columns="joint_gap").sort_values("pair", kind="stable", ignore_index=True)


def _curve_test(a: Curve, b: Curve, cost: str, metric: str, sample: Sample, smallest: float | None) -> Test:
    """It uses the points that have the metric at all of their seeds, and the seeds that those share."""
    sides = [[point for point in curve.points if point[metric].notna().all()] for curve in (a, b)]
    points = at_shared_seeds([*sides[0], *sides[1]], metric) if any(sides) else []
    notes, seeds = [metric_named(metric).caveat], len(points[0]) if points else 0
    if lacking := len(a.points) + len(b.points) - len(points):
        notes.append(f"{lacking} of the points lack a value, and are left out")
    row: dict[str, Any] = {"metric": metric, "cost": cost, "a_points": len(sides[0]), "b_points": len(sides[1])}
    reading, unit, units, samples = Reading(), "seed", seeds, math.nan
    if seeds and min(map(len, sides)) > 1:
        sampled, alpha = sample(points, cost, metric), ALPHA / len(deciding_metrics(a, b))
        unit, units, samples = sampled.unit, sampled.units, sampled.samples
        reading = read_curves(sampled.split(len(sides[0])), units - 1, higher_is_better(metric), alpha)
        notes.append(sampled.notes)
    if math.isnan(reading.p):
        notes.append(f"no test: it needs a shared range of cost, and {unit}s that differ in their gap")
    row |= reading._asdict()
    row |= dict(zip(("cost_ratio", "cost_ratio_low", "cost_ratio_high"), row.pop("ratio"), strict=True))
    row |= {"unit": unit, "units": units, "df": units - 1, "samples": samples}
    return sized(row, a.mean(metric_named(metric).human_column), smallest) | {"notes": join_notes(*notes)}


def _conclusion(pair: CurvePair, tests: list[Test], rivals: _Rivals) -> tuple[str, str]:
    a, b = pair.a, pair.b
    ranges = [curve.means(pair.cost).tolist() for curve in (a, b)]
    start, end = max(map(min, ranges)), min(map(max, ranges))
    if not start * (1 + TOLERANCE) < end:
        apart = " against ".join(_span(min(costs), max(costs), pair.cost) for costs in ranges)
        claim = f"The curves of {a.name} and {b.name} share no range of cost ({apart}), so run both at the same budgets"
        return OPEN, f"{'; '.join([claim, *_savings(pair, tests if len(tests) == 1 else [])])}."
    terms = terms_of(Pair(pair.setting, *(_mean_arm(curve, pair.cost, start, end) for curve in (a, b))))
    levels = a.levels.items() & b.levels.items()
    where = f"From {_span(start, end, pair.cost)}" + "".join(f" at {name} {level:g}" for name, level in levels)
    terms = terms._replace(a=a.name, b=b.name, where=where, identical=terms.identical and ranges[0] == ranges[1])
    tests = [_over_whole_range(test, start, end) for test in tests]
    judged = _by_stretch(tests)
    word = word_for(judged, terms)
    # Of several metrics, one's saving may be quoted only where the others do not speak against it.
    quoted = tests if len(tests) == 1 else {BETTER: clear(tests, "win"), WORSE: clear(tests, "loss")}.get(word, [])
    remarks = [*_savings(pair, [] if word == TRADE_OFF or terms.identical else quoted), *_crossings(pair, tests)]
    free = _at_other_temperatures(pair, tests[0], rivals) if word == BETTER else ""
    return word, sentence_for(word, judged, terms, *remarks, free)


def _over_whole_range(test: Test, start: float, end: float) -> Test:
    """A metric that lacks a value at an end of the range may be lost there, as where the filter rejects most texts."""
    if test["start"] <= start * (1 + TOLERANCE) and test["end"] >= end * (1 - TOLERANCE):
        return test
    return {**test, "gap": math.nan, "verdict": "inconclusive", "size": None, "crossings": []}


def _mean_arm(curve: Curve, cost: str, start: float, end: float) -> Arm:
    """The curve as if it were one cell that met a budget in the middle of the range."""
    rows, middle = curve.rows, math.sqrt(start * end)

    def mean(column: str) -> float:
        return mean_between(curve.means(cost), curve.means(column), start, end)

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
            found.append(test | {"a_mean": a, "b_mean": b, "gap": a - b, "size": UNCLEAR, "verdict": verdict, "at": at})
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
            yield f"{pair.a.name} takes {saving}"
            return


def _crossings(pair: CurvePair, tests: Sequence[Test]) -> Iterator[str]:
    for test in (test for test in tests if test["crossings"]):
        costs = in_a_list([_amount(crossing.cost, pair.cost) for crossing in test["crossings"]])
        _, a, b = test["crossings"][-1].above
        leader = pair.a.name if lead_of(test["metric"], a - b) > 0 else pair.b.name
        curves = f"the curves of {metric_name(test['metric'])}"
        yield f"{curves} cross at about {costs} {COST_NAMES[pair.cost]}, beyond which {leader} leads"


def _at_other_temperatures(pair: CurvePair, main: Test, rivals: _Rivals) -> str:
    """A temperature at which the baseline falls behind itself in the main metric is not its best."""
    met = [(rival, tests) for rival, tests in rivals if not math.isnan(tests[0]["gap"])]
    for rival, tests in sorted(met, key=lambda each: lead_of(main["metric"], each[1][0]["gap"])):
        word = word_for(_by_stretch(tests), Terms())
        if word != BETTER and lead_of(main["metric"], tests[0]["gap"] - main["gap"]) < main["smallest_gap"]:
            return unbeaten_temperature(rival, pair.b, word).clause
    return HOLDS if met else ""


def _span(start: float, end: float, cost: str) -> str:
    return f"{_amount(start, cost)} to {_amount(end, cost)} {COST_NAMES[cost]}"


def _amount(amount: float, cost: str) -> str:
    return flops_text(amount, 2) if cost == "flops" else f"{amount:.{0 if amount >= 10 else 1}f}".removesuffix(".0")
