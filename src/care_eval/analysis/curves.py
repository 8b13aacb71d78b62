"""A method's curve: which of its cells lie along its dial, and what they cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from care_eval.analysis.groups import held_equal, is_tuned
from care_eval.analysis.means import estimate
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.study.declarations.axis import AXES
from care_eval.study.exhibits import Cost
from care_eval.study.strategies import ON, parse_strategy, strategy_rank

#: The column that names a plug-in's dial, so that no reader needs its file.
OWN_DIAL = "own_dial"
COST_NAMES = {"nfe": "passes", "flops": "FLOPs", "seconds": "seconds"}
_CAPPED = "with capped steps"
# Passes whose FLOPs differ by more than this factor are no common measure.
_EVEN_PASSES = 1.05

# A curve's strategy and its restriction, and a point of it.
_Placed = tuple[tuple[str, str], pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Curve:
    #: What its points have in common, written as a strategy.
    strategy: str
    #: What sets it apart from the method's curve along its dial, in words that follow its name.
    restriction: str
    #: Its level of each axis that is `held_equal`.
    levels: dict[str, Any]
    #: Each point's cells, indexed by seed.
    points: tuple[pd.DataFrame, ...]

    @property
    def name(self) -> str:
        return f"{self.strategy} {self.restriction}".strip()


def curves_of(rows: pd.DataFrame) -> list[Curve]:
    """The curves among one setting's cells, `by_level`. A cell that joins no other is a curve of one point."""
    held = held_equal(rows)
    keys = ["strategy", "budgeted", "amount", *(axis.name for axis in AXES if axis.name in rows)]
    curves = []
    for _, same in rows.groupby(held) if held else [((), rows)]:
        points = [point.set_index("seed").sort_index() for _, point in same.groupby(keys, dropna=False)]
        lines = defaultdict(list)
        for line, point in _by_method(points) if is_tuned(rows) else _along_dials(_distinct(points, "strategy")):
            lines[line].append(point)
        for strategy, restriction in sorted(lines, key=lambda line: (strategy_rank(line[0]), line[1])):
            own = _distinct(lines[strategy, restriction])
            if restriction == _CAPPED and all(map(_has_all_steps, own)):
                restriction = ""
            curves.append(Curve(strategy, restriction, {name: same[name].iloc[0] for name in held}, tuple(own)))
    return curves


def _by_method(points: Sequence[pd.DataFrame]) -> Iterator[_Placed]:
    return (((parse_strategy(_name(point)).method, ""), point) for point in points)


def _along_dials(points: Sequence[pd.DataFrame]) -> Iterator[_Placed]:
    """Along a curve either the dial moves or the steps do, and never both.

    It is the dial for cells with a step for each token, and for those whose setting was run at no other steps.
    """
    runs, turned = Counter(map(_name, points)), defaultdict(list)
    for point in points:
        if not _dial_of(_name(point), _own_dials(point)[0]):
            yield (_name(point), ""), point
        elif _has_all_steps(point) or (runs[_name(point)] == 1 and not point["budgeted"].iloc[0]):
            turned[without_dials(point)[0], _steps_in_words(point)].append(point)
        else:
            yield (_name(point), _CAPPED), point
    for line, own in turned.items():
        for point in own:
            yield line if len(own) > 1 or _was_searched(point) else (_name(point), _CAPPED), point


def _name(point: pd.DataFrame) -> str:
    return str(point["strategy"].iloc[0])


def _was_searched(point: pd.DataFrame) -> bool:
    return "dial" in point and bool(point["dial"].notna().any())


def without_dials(rows: pd.DataFrame) -> list[str]:
    """Each row's strategy with its dial left open."""
    names = []
    for name, own_dial in zip(rows["strategy"], _own_dials(rows), strict=True):
        strategy, dial = parse_strategy(name), _dial_of(name, own_dial)
        names.append(replace(strategy, written=tuple(item for item in strategy.written if item[0] != dial)).text)
    return names


def _own_dials(rows: pd.DataFrame) -> list[str]:
    return rows[OWN_DIAL].fillna("").tolist() if OWN_DIAL in rows else [""] * len(rows)


def _dial_of(name: str, own_dial: str) -> str | None:
    """The key that sets the dial in the strategy's name. None means that the steps are its dial."""
    if own_dial:
        return own_dial
    strategy = parse_strategy(name)
    for prefix, part in (("", strategy), (ON, strategy.order)):
        if part and part.built_in and part.built_in.dial:
            return prefix + part.built_in.dial.setting
    return None


def _has_all_steps(point: pd.DataFrame) -> bool:
    return bool((point["steps"] >= point["generate_tokens"]).all())


def _steps_in_words(point: pd.DataFrame) -> str:
    """Steps beyond one for each token change nothing unless something is remasked."""
    steps, tokens = point["steps"].max(), point["generate_tokens"].max()
    return "" if steps == tokens or (steps > tokens and not point["remasks"].any()) else f"in {steps:g} steps"


def _distinct(points: Sequence[pd.DataFrame], *columns: str) -> list[pd.DataFrame]:
    """A cell can serve several limits, and a saturated one has the samples of a shorter one."""
    first: dict[tuple[Any, ...], pd.DataFrame] = {}
    for point in points:
        first.setdefault(tuple(point[["samples_hash", "nfe", *columns]].itertuples()), point)
    return list(first.values())


def has_cost(cells: pd.DataFrame, cost: Cost) -> bool:
    return cost in cells and bool(cells[cost].notna().any())


def fair_cost(cells: pd.DataFrame) -> Cost:
    """Passes, unless a cache or the like makes some of them cheaper than others."""
    per_pass = cells.reindex(columns=["flops"])["flops"].astype(float) / cells["nfe"]
    return "flops" if per_pass.notna().all() and per_pass.max() > _EVEN_PASSES * per_pass.min() else "nfe"


def with_seconds(cells: pd.DataFrame, seconds: pd.DataFrame) -> pd.DataFrame:
    """Only one seed's cells are timed, so the others have none."""
    timed = seconds.groupby("samples_file")[["seconds", "device", "batch_size"]].first()
    return cells.join(timed, on="samples_file")


def curve_means(curve: Curve, cost: Cost, metric: str, errors: ErrorsByDocument) -> pd.DataFrame:
    """A row for each point, with its `strategy`, its mean cost, and the metric's mean and `_se`."""
    rows = []
    for point in curve.points:
        mean, se, *_ = estimate(point, metric, errors)
        rows.append({"strategy": _name(point), metric: mean, f"{metric}_se": se, cost: point[cost].mean()})
    return pd.DataFrame(rows)
