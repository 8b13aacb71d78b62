"""The paired test of two strategies in one metric, and the standard errors by document that it rests on."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.arms import Arm, Pair
from care_eval.analysis.budgets import by_level
from care_eval.analysis.groups import (
    at_shared_seeds,
    by_setting,
    held_equal,
    higher_is_better,
    is_per_item,
    is_text,
    is_tuned,
    item_means,
    items_of,
    judged_metrics,
    smallest_gap,
    temperatures_in,
)
from care_eval.study.bounds import ALPHA
from care_eval.study.declarations.metric import metric_named
from care_eval.study.keys import digest
from care_eval.study.strategies import BASELINE, StrategySpec, parse_strategy

#: Up to this many strategies at one level, the table has all their pairs, and not only those with a baseline.
ALL_PAIRS_UP_TO = 10
EQUIVALENT, MATTERS, UNCLEAR = "equivalent", "matters", "unclear"
GAP_COLUMNS = ("gap", "se", "ci_low", "ci_high", "p")
# The further the two gaps lie apart, the more the buckets matter. Without this share of their distance in the error,
# simulated intervals between unlike samplers covered nine times in ten.
_OF_BUCKETS = 0.25
#: An error this far below its gap is rounding.
NO_SPREAD = 1e-12
_UNTESTED: dict[str, Any] = dict.fromkeys(("gap", "se", "ci_low", "ci_high", "t", "df", "p"), math.nan)

#: One metric's test of A minus B, as `paired` gives it. `verdicts.concluded` adds its `verdict` and `more_samples`.
Test = dict[Any, Any]


class StandardError(NamedTuple):
    se: float
    df: float
    #: The gap when both sides have as many texts and, for MAUVE, the same buckets. NaN if that changes nothing.
    joint_gap: float
    documents: int


#: It takes one or two sides, each with a row for the same seeds, and a metric.
Measure = Callable[[Sequence[pd.DataFrame], str], StandardError | None]


class ErrorsByDocument:
    """Standard errors that are looked up in a study's table of them, or else measured from its store."""

    def __init__(self, table: pd.DataFrame | None = None, measure: Measure | None = None) -> None:
        self._measure = measure
        self._found: dict[tuple[str, str], StandardError | None] = {}
        for row in [] if table is None else table.to_dict("records"):
            for metric in (name.removesuffix("_se") for name in row if name.endswith("_se") and pd.notna(row[name])):
                numbers = row[f"{metric}_se"], row[f"{metric}_df"], row.get(f"{metric}_joint_gap", math.nan)
                self._found[row["samples"], metric] = StandardError(*numbers, row["documents"])

    def of(self, sides: Sequence[pd.DataFrame], metric: str) -> StandardError | None:
        """The error of one side's mean, or of the first minus the second. Each is indexed by seed."""
        return self.of_each(sides, [metric]).get(metric)

    def of_each(self, sides: Sequence[pd.DataFrame], metrics: Sequence[str]) -> dict[str, StandardError]:
        """As `of`, for those of the metrics that have an error."""
        if not ((self._found or self._measure) and metrics and len(sides[0]) and is_text(sides[0]["task"].array[0])):
            return {}
        (key, ordered), errors = _in_order(sides), {}
        for metric in metrics:
            if (key, metric) not in self._found and self._measure:
                shared = at_shared_seeds(ordered, metric)
                self._found[key, metric] = self._measure(shared, metric) if len(shared[0]) else None
            if found := self._found.get((key, metric)):
                errors[metric] = found if ordered[0] is sides[0] else found._replace(joint_gap=-found.joint_gap)
        return errors

    def may_know(self, sides: Sequence[pd.DataFrame]) -> list[bool]:
        """For each two of these sides, whether `of` could give an error."""
        if self._measure or not self._found:
            return [bool(self._measure)] * math.comb(len(sides), 2)
        known, setup = {key for key, _ in self._found}, sides[0]["setup"].iloc[0]
        return [_named(setup, pair)[0] in known for pair in combinations(map(_hashes, sides), 2)]


class UnpairedErrors(ErrorsByDocument):
    """It takes a gap's error from each side's own. That is cautious, and any table of errors has those."""

    def __init__(self, errors: ErrorsByDocument) -> None:
        self._errors = errors

    def of(self, sides: Sequence[pd.DataFrame], metric: str) -> StandardError | None:
        one, other = (self._errors.of([side], metric) for side in sides)
        if one and other:
            return StandardError(math.hypot(one.se, other.se), min(one.df, other.df), math.nan, one.documents)
        return None


#: It knows no error by document, so texts are tested by seed.
BY_SEED = ErrorsByDocument()


def _in_order(sides: Sequence[pd.DataFrame]) -> tuple[str, list[pd.DataFrame]]:
    """A name for the samples of the seeds that they share, and one order, so that A against B mirrors B against A."""
    name, order = _named(sides[0]["setup"].array[0], list(map(_hashes, sides)))
    return name, [sides[place] for place in order]


def _hashes(side: pd.DataFrame) -> dict[int, str]:
    return dict(zip(side.index.tolist(), side["samples_hash"].tolist(), strict=True))


def _named(setup: str, sides: Sequence[dict[int, str]]) -> tuple[str, list[int]]:
    seeds = sorted(set.intersection(*map(set, sides)))
    hashes = [[own[seed] for seed in seeds] for own in sides]
    return digest(setup, seeds, sorted(hashes)), sorted(range(len(sides)), key=hashes.__getitem__)


def by_document_table(cells: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """A row for each strategy at each level, and for each pair that the other tables test."""
    errors, rows = ErrorsByDocument(measure=measure), dict[str, dict[str, Any]]()
    for setting, group in by_setting(cells):
        metrics = judged_metrics(group)
        for key, sides in map(_in_order, _tested_sides(group)):
            row: dict[str, Any] = setting | {"samples": key, "documents": 0}
            for name, side in zip("ab", sides, strict=False):
                row[name] = side["strategy"].iloc[0]
                row |= {f"{name}_{column}": side[column].iloc[0] for column in temperatures_in(side)}
                row[f"{name}_steps"] = side["steps"].mean()
            is_pair = len(sides) == 2
            for metric, found in errors.of_each(sides, metrics if is_pair else [*metrics, "acceptance"]).items():
                row |= {"documents": found.documents, f"{metric}_se": found.se, f"{metric}_df": found.df}
                if is_pair and pd.notna(found.joint_gap):
                    row[f"{metric}_joint_gap"] = found.joint_gap
            rows.setdefault(key, row)
    return pd.DataFrame(rows.values())


def _tested_sides(cells: pd.DataFrame) -> Iterator[Sequence[pd.DataFrame]]:
    levels = by_level(cells).set_index("seed")
    for same in [levels] if is_tuned(cells) else (rows for _, rows in levels.groupby(held_equal(cells))):
        arms = [Arm(rows) for _, rows in same.groupby(["level", "strategy"], sort=False)]
        sizes = same.groupby("level")["strategy"].nunique()
        yield from ([arm.rows] for arm in arms)
        for one, other in combinations(arms, 2):
            a, b = parse_strategy(one.strategy), parse_strategy(other.strategy)
            if one["level"] == other["level"]:
                wanted = sizes[one["level"]] <= ALL_PAIRS_UP_TO or _controls(a, b) or _controls(b, a)
            else:
                wanted = BASELINE in (a.name, b.name) and a.text != b.text and Pair({}, one, other).equal_cost
            if wanted:
                yield one.rows, other.rows


def _controls(control: StrategySpec, strategy: StrategySpec) -> bool:
    """Whether it is the strategy's twin, the baseline, or the strategy without its remasking."""
    is_twin = not strategy.is_twin and control.stored.text == strategy.twin.text
    return is_twin or control.name == BASELINE or control.text == strategy.without_remasking.text


def _t_test(gap: float, se: float, df: float, unit: str) -> dict[str, Any]:
    if se <= NO_SPREAD * abs(gap) or df < 1:
        return _UNTESTED | {"gap": gap, "se": 0.0, "notes": f"no test: the gap is the same for every {unit}"}
    reach, p = interval_reach(se, df), 2 * special.stdtr(df, -abs(gap / se))
    interval = {"ci_low": gap - reach, "ci_high": gap + reach}
    return {"notes": "", "gap": gap, "se": se, **interval, "t": gap / se, "df": df, "p": p}


def _by_document(gap: float, error: StandardError, apart_se: float) -> dict[str, Any]:
    """A joint gap is what is tested, but between unlike samplers it lies to one side of the cells' own gap.

    So the published one must agree by a one-sided test, and the interval is widened to hold it. `apart_se` is its
    error from each side's own.
    """
    se, df, joint, documents = error
    test = _t_test(gap if math.isnan(joint) else joint, se, df, "document")
    if not math.isnan(joint + test["p"]):
        own_se = math.hypot(max(se, apart_se), _OF_BUCKETS * (gap - joint))
        reach, agreeing = own_se * special.stdtrit(df, 1 - ALPHA), special.stdtr(df, -gap * np.sign(joint) / own_se)
        test |= {"ci_low": min(test["ci_low"], gap - reach), "ci_high": max(test["ci_high"], gap + reach)}
        test["p"] = max(test["p"], agreeing)
    return test | {"gap": gap, "joint_gap": joint, "unit": "document", "units": documents}


def interval_reach(se: float, df: float) -> float:
    return float(se * special.stdtrit(df, 1 - ALPHA / 2))


def paired(
    first: pd.DataFrame, second: pd.DataFrame, metric: str, errors: ErrorsByDocument, smallest: float | None = None
) -> Test:
    """The test of `first` minus `second`, which are indexed by seed, over the seeds that both have.

    The unit is the document wherever `errors` knows the pair, and otherwise the seed. For a downstream score it is
    the item: all seeds get the same items, so seeds say nothing of others.
    """
    a, b = at_shared_seeds((first, second), metric)
    unit, gaps = "seed", a[metric].to_numpy(float) - b[metric].to_numpy(float)
    if is_per_item(first, metric) and len(a):
        unit, gaps = "item", item_means(a[items_of(metric)]) - item_means(b[items_of(metric)])
    test: Test = {"metric": metric, "a_mean": a[metric].mean(), "b_mean": b[metric].mean()}
    test |= {"seeds": len(a), "unit": unit, "units": len(gaps), **_test_of_gaps(gaps, unit)}
    test |= {"joint_gap": math.nan, "seed_se": test["se"]}
    if error := errors.of((first, second), metric):
        alone = [errors.of([side], metric) for side in (a, b) if not math.isnan(error.joint_gap)]
        test |= _by_document(test["gap"], error, math.hypot(*(each.se for each in alone if each)))
    test["samples"] = len(gaps) if test["unit"] == "item" else a["n"].sum() if "n" in a else math.nan
    human = metric_named(metric).human_column
    return sized(test, (a[human].mean() + b[human].mean()) / 2 if human in a else math.nan, smallest)


def _test_of_gaps(gaps: np.ndarray, unit: str) -> dict[str, Any]:
    """Their mean with its standard error, 95% interval and two-sided t test."""
    count, gap = len(gaps), float(gaps.mean()) if len(gaps) else math.nan
    if count < 2:
        return _UNTESTED | {"gap": gap, "notes": f"no test: it needs two {unit}s with both values"}
    test = _t_test(gap, float(gaps.std(ddof=1)) / math.sqrt(count), count - 1, unit)
    few = "2 seeds, where the protocol asks for three" if count == 2 and unit == "seed" else ""
    return test | {"notes": test["notes"] or few}


def sized(test: Test, human: float, smallest: float | None) -> Test:
    """Adds what its interval and means say beside the human value and the smallest gap, by default the metric's."""
    metric, means = test["metric"], (test["a_mean"], test["b_mean"])
    smallest = smallest or smallest_gap(metric, abs(sum(means)) / 2)
    low, high, size, away = test["ci_low"], test["ci_high"], None, False
    if pd.notna(low) and smallest > 0:
        within, beyond = -smallest < low and high < smallest, low > smallest or high < -smallest
        size = EQUIVALENT if within else MATTERS if beyond else UNCLEAR
    if metric_named(metric).human_is_goal:
        better, worse = sorted(means, reverse=bool(higher_is_better(metric)))
        away = abs(better - human) > abs(worse - human)
    return test | {"smallest_gap": smallest, "size": size, "away_from_human": away}
