"""Paired tests: standard errors by document, the t test, and Holm's correction."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from care_eval.analysis.budgets import by_level, equal_nfe
from care_eval.analysis.groups import (
    at_seeds,
    by_setting,
    held_equal,
    is_per_item,
    is_text,
    is_tuned,
    item_means,
    items_of,
    judged_metrics,
    temperatures_in,
)
from care_eval.study.bounds import ALPHA
from care_eval.study.keys import digest
from care_eval.study.strategies import BASELINE, StrategySpec, parse_strategy

#: Up to this many strategies at one level, the table has all their pairs, and not only those with a baseline.
ALL_PAIRS_UP_TO = 10
GAP_COLUMNS = ("gap", "se", "ci_low", "ci_high", "p")
# The further the two gaps lie apart, the more the buckets matter. Without this share of their distance in the error,
# simulated intervals between unlike samplers covered nine times in ten.
_OF_BUCKETS = 0.25
#: An error this far below its gap is rounding.
NO_SPREAD = 1e-12
_UNTESTED: dict[str, Any] = dict.fromkeys(("gap", "se", "ci_low", "ci_high", "t", "df", "p"), math.nan)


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
                seeds = pd.concat([side[metric] for side in ordered], axis=1).dropna().index
                shared = [at_seeds(side, seeds) for side in ordered]
                self._found[key, metric] = self._measure(shared, metric) if len(seeds) else None
            if found := self._found.get((key, metric)):
                errors[metric] = found if ordered[0] is sides[0] else found._replace(joint_gap=-found.joint_gap)
        return errors

    def may_know(self, sides: Sequence[pd.DataFrame]) -> list[bool]:
        """For each two of these sides, whether `of` could give an error."""
        if self._measure or not self._found:
            return [bool(self._measure)] * math.comb(len(sides), 2)
        known, setup = {key for key, _ in self._found}, sides[0]["setup"].iloc[0]
        return [_named(setup, pair)[0] in known for pair in combinations(map(_hashes, sides), 2)]

    def unpaired(self) -> "ErrorsByDocument":
        """It takes a gap's error from each side's own. That is cautious, and any table of errors has those."""
        return _Unpaired(self)


class _Unpaired(ErrorsByDocument):
    def __init__(self, errors: ErrorsByDocument) -> None:
        self._errors = errors

    def may_know(self, sides: Sequence[pd.DataFrame]) -> list[bool]:
        return [True] * math.comb(len(sides), 2)

    def of_each(self, sides: Sequence[pd.DataFrame], metrics: Sequence[str]) -> dict[str, StandardError]:
        known, errors = [self._errors.of_each([side], metrics) for side in sides], {}
        for metric in (metric for metric in metrics if all(metric in own for own in known)):
            alone = [own[metric] for own in known]
            se, df = math.hypot(*(error.se for error in alone)), min(error.df for error in alone)
            errors[metric] = StandardError(se, df, math.nan, alone[0].documents)
        return errors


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
        arms = dict(list(same.groupby(["level", "strategy"], sort=False)))
        sizes, nfe = same.groupby("level")["strategy"].nunique(), {key: arm["nfe"].mean() for key, arm in arms.items()}
        yield from ([arm] for arm in arms.values())
        for one, other in combinations(arms, 2):
            (level, name), (other_level, other_name) = one, other
            if level == other_level:
                a, b = parse_strategy(name), parse_strategy(other_name)
                wanted = sizes[level] <= ALL_PAIRS_UP_TO or _controls(a, b) or _controls(b, a)
            else:
                wanted = [name, other_name].count(BASELINE) == 1 and equal_nfe(nfe[one], nfe[other])
            if wanted:
                yield arms[one], arms[other]


def _controls(control: StrategySpec, strategy: StrategySpec) -> bool:
    """Whether it is the strategy's twin, the baseline, or the strategy without its remasking."""
    is_twin = not strategy.is_twin and control.stored.text == strategy.twin.text
    return is_twin or control.name == BASELINE or control.text == strategy.without_remasking.text


def _test_of_differences(differences: np.ndarray, unit: str = "seed") -> dict[str, Any]:
    """The mean difference with its standard error, 95% interval and two-sided t test."""
    count, gap = len(differences), float(differences.mean()) if len(differences) else math.nan
    if count < 2:
        return _UNTESTED | {"gap": gap, "notes": f"no test: it needs two {unit}s with both values"}
    few = "2 seeds, where the protocol asks for three" if count == 2 and unit == "seed" else ""
    return {"notes": few} | _t_test(gap, float(differences.std(ddof=1)) / math.sqrt(count), count - 1, unit)


def _t_test(gap: float, se: float, df: float, unit: str) -> dict[str, Any]:
    if se <= NO_SPREAD * abs(gap) or df < 1:
        return _UNTESTED | {"gap": gap, "se": 0.0, "notes": f"no test: the gap is the same for every {unit}"}
    reach, p = interval_reach(se, df), 2 * special.stdtr(df, -abs(gap / se))
    return {"gap": gap, "se": se, "ci_low": gap - reach, "ci_high": gap + reach, "t": gap / se, "df": df, "p": p}


def _by_document(gap: float, error: StandardError, apart_se: float) -> dict[str, Any]:
    """A joint gap is what is tested, but between unlike samplers it lies to one side of the cells' own gap.

    So the published one must agree by a one-sided test, and the interval is widened to hold it. `apart_se` is its
    error from each side's own.
    """
    se, df, joint, documents = error
    test: dict[str, Any] = {"notes": ""} | _t_test(gap if math.isnan(joint) else joint, se, df, "document")
    if not math.isnan(joint + test["p"]):
        own_se = math.hypot(max(se, apart_se), _OF_BUCKETS * (gap - joint))
        reach, agreeing = own_se * special.stdtrit(df, 1 - ALPHA), special.stdtr(df, -gap * np.sign(joint) / own_se)
        test |= {"ci_low": min(test["ci_low"], gap - reach), "ci_high": max(test["ci_high"], gap + reach)}
        test["p"] = max(test["p"], agreeing)
    return test | {"gap": gap, "joint_gap": joint, "unit": "document", "units": documents}


def interval_reach(se: float, df: float) -> float:
    return float(se * special.stdtrit(df, 1 - ALPHA / 2))


def paired(
    first: pd.DataFrame, second: pd.DataFrame, metric: str, errors: ErrorsByDocument
) -> tuple[pd.Index, dict[str, Any]]:
    """The seeds that both sides have, and the test of `first` minus `second`. Both are indexed by seed.

    The unit is the document wherever `errors` knows the pair, and otherwise the seed. For a downstream score it is
    the item: all seeds get the same items, so seeds say nothing of others.
    """
    (seeds, values), unit = _differences(first[metric], second[metric]), "seed"
    if is_per_item(first, metric) and len(seeds):
        one, other = (item_means(side.loc[seeds, items_of(metric)]) for side in (first, second))
        unit, values = "item", one - other
    test = {"seeds": len(seeds), "unit": unit, "units": len(values), **_test_of_differences(values, unit)}
    test["joint_gap"] = math.nan
    test["seed_se"] = test["se"]
    if error := errors.of((first, second), metric):
        alone = [
            errors.of([at_seeds(side, seeds)], metric) for side in (first, second) if not math.isnan(error.joint_gap)
        ]
        test |= _by_document(test["gap"], error, math.hypot(*(each.se for each in alone if each)))
    return seeds, test


def _differences(first: pd.Series, second: pd.Series) -> tuple[pd.Index, np.ndarray]:
    """At the seeds where both have a value."""
    if not first.index.equals(second.index):
        first, second = first.align(second)
    values = first.to_numpy(float, na_value=np.nan) - second.to_numpy(float, na_value=np.nan)
    return first.index[~np.isnan(values)], values[~np.isnan(values)]


def holm(p_values: pd.Series) -> pd.Series:
    """Corrects the values that are there. statsmodels gives the same, but takes a second to import."""
    tested = p_values.reset_index(drop=True).dropna().astype(float).sort_values()
    corrected = (tested * np.arange(len(tested), 0, -1)).cummax().clip(upper=1)
    return pd.Series(corrected.reindex(range(len(p_values))).to_numpy(), p_values.index)
