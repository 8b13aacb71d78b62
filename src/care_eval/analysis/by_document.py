"""Standard errors by document: looked up in a study's table of them, or else computed from its store."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from care_eval.analysis.budgets import by_level, equal_nfe
from care_eval.analysis.groups import by_setting, is_text, is_tuned, judged_metrics
from care_eval.study.keys import digest
from care_eval.study.strategies import BASELINE, parse_strategy

#: Up to this many strategies at one level, the table has all their pairs, and not only those with a baseline.
ALL_PAIRS_UP_TO = 10


class Spread(NamedTuple):
    se: float
    df: float
    #: The gap when both sides have as many texts and, for MAUVE, the same buckets. NaN if that changes nothing.
    joint_gap: float
    documents: int


#: From one or two sides, each with a row for the same seeds, and a metric.
Measure = Callable[[Sequence[pd.DataFrame], str], Spread | None]


class Spreads:
    def __init__(self, table: pd.DataFrame | None = None, measure: Measure | None = None) -> None:
        self._measure = measure
        self._found: dict[tuple[str, str], Spread | None] = {}
        for row in [] if table is None else table.to_dict("records"):
            for metric in (name.removesuffix("_se") for name in row if name.endswith("_se") and pd.notna(row[name])):
                numbers = row[f"{metric}_se"], row[f"{metric}_df"], row.get(f"{metric}_joint_gap", math.nan)
                self._found[row["samples"], metric] = Spread(*numbers, row["documents"])

    def of(self, sides: Sequence[pd.DataFrame], metric: str) -> Spread | None:
        """Of one side's mean, or of the first minus the second. Each is indexed by seed."""
        if not ((self._found or self._measure) and len(sides[0]) and is_text(sides[0]["task"].iloc[0])):
            return None
        key, ordered = _in_order(sides)
        if (key, metric) not in self._found and self._measure:
            seeds = pd.concat([side[metric] for side in ordered], axis=1).dropna().index
            self._found[key, metric] = self._measure([s.loc[seeds] for s in ordered], metric) if len(seeds) else None
        found = self._found.get((key, metric))
        return found._replace(joint_gap=-found.joint_gap) if found and ordered[0] is not sides[0] else found


def _in_order(sides: Sequence[pd.DataFrame]) -> tuple[str, list[pd.DataFrame]]:
    """A name for the samples of the seeds that they share, and one order, so that A against B mirrors B against A."""
    seeds = sorted(set.intersection(*(set(side.index.tolist()) for side in sides)))
    hashes = [[own[seed] for seed in seeds] for own in (side["samples_hash"].to_dict() for side in sides)]
    order = sorted(range(len(sides)), key=hashes.__getitem__)
    return digest(sides[0]["setup"].iloc[0], seeds, sorted(hashes)), [sides[place] for place in order]


def by_document_table(cells: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """A row for each strategy at each level, and for each pair that the other tables test."""
    spreads, rows = Spreads(measure=measure), dict[str, dict[str, Any]]()
    for setting, group in by_setting(cells):
        for key, sides in map(_in_order, _planned(group)):
            row: dict[str, Any] = setting | {"samples": key, "documents": 0}
            for name, side in zip("ab", sides, strict=False):
                row |= {name: side["strategy"].iloc[0], f"{name}_unmask_temp": side["unmask_temp"].iloc[0]}
                row[f"{name}_steps"] = side["steps"].mean()
            for metric in [*judged_metrics(group), *["acceptance"] * (len(sides) == 1)]:
                if found := spreads.of(sides, metric):
                    row |= {"documents": found.documents, f"{metric}_se": found.se, f"{metric}_df": found.df}
                    row |= {f"{metric}_joint_gap": found.joint_gap} if sides[1:] and pd.notna(found.joint_gap) else {}
            rows.setdefault(key, row)
    return pd.DataFrame(rows.values())


def _planned(cells: pd.DataFrame) -> Iterator[Sequence[pd.DataFrame]]:
    levels = by_level(cells).set_index("seed")
    for _, same in levels.groupby([0] * len(levels) if is_tuned(cells) else "unmask_temp"):
        arms = dict(list(same.groupby(["level", "strategy"], sort=False)))
        sizes, nfe = same.groupby("level")["strategy"].nunique(), {key: arm["nfe"].mean() for key, arm in arms.items()}
        yield from ([arm] for arm in arms.values())
        for one, other in combinations(arms, 2):
            names = one[1], other[1]
            if one[0] == other[0]:
                wanted = sizes[one[0]] <= ALL_PAIRS_UP_TO or _controls(*names) or _controls(*names[::-1])
            else:
                wanted = names.count(BASELINE) == 1 and equal_nfe(nfe[one], nfe[other])
            yield from [(arms[one], arms[other])] * bool(wanted)


def _controls(control: str, strategy: str) -> bool:
    twin = (
        not parse_strategy(strategy).is_twin
        and parse_strategy(control).stored.text == parse_strategy(strategy).twin.text
    )
    return (
        twin or parse_strategy(control).name == BASELINE or control == parse_strategy(strategy).without_remasking.text
    )
