"""From strategies' names, as a user writes them, to their verdicts."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import pandas as pd

from care_eval.analysis.arms import Pair, uncounted_work
from care_eval.analysis.budgets import by_level
from care_eval.analysis.cells import partial_of, with_ppl_distance
from care_eval.analysis.comparison import comparison_table
from care_eval.analysis.curve_comparison import curve_table
from care_eval.analysis.curve_readings import Sample
from care_eval.analysis.curves import find_curve_pairs
from care_eval.analysis.examples import examples_table
from care_eval.analysis.groups import SETTING
from care_eval.analysis.paired import ErrorsByDocument
from care_eval.analysis.selection import SELECTORS, AnyPair, Plugins, Side, find_pairs, named_by
from care_eval.analysis.unspent import unmet_budgets, unmet_text
from care_eval.errors import UserError, unknown_name
from care_eval.records.record import field_name
from care_eval.study.declarations.axis import CELL_COLUMNS
from care_eval.study.declarations.metric import adopt_metrics
from care_eval.study.exhibits import Cost
from care_eval.study.tasks import OWN

#: The metrics that a gap without a name is for.
_SCORES = ["mauve", "score"]
_NAMED = ("model", "task", "template")


class Matchup:
    """The first of `names` against each of the others, among the cells that have the values in `only`."""

    def __init__(
        self,
        cells: pd.DataFrame,
        names: Sequence[str],
        metrics: Sequence[str] = (),
        only: Mapping[str, Sequence[Any]] | None = None,
        plugins: Plugins = dict,
        allow_unequal_nfe: bool = False,
        allow_unequal_temp: bool = False,
    ) -> None:
        self._cells, unmet = _selected(cells, only or {})
        sides = [_side(name, only or {}, plugins) for name in names]
        self._a, *self._baselines = sides
        self._metrics = [self._metric(name) for name in dict.fromkeys(metrics)] or None
        self._unequal_nfe, self._unequal_temp = allow_unequal_nfe, allow_unequal_temp
        if len(unmet):
            _mention_unmet(unmet, by_level(self._cells), sides)

    def verdicts(self, errors: ErrorsByDocument, gaps: Sequence[str] = ()) -> pd.DataFrame:
        pairs, left_out = self._pairs()
        table = comparison_table(pairs, self._cells, errors, self._metrics, dict(self._gaps(gaps)))
        if left_out:
            print(_left_out(left_out), file=sys.stderr)
        return self._marked(table)

    def examples(self, samples_of: Callable[[pd.DataFrame], pd.DataFrame], count: int) -> pd.DataFrame:
        """They are of the pairs that `verdicts` tests, and have the same numbers in `pair`."""
        return examples_table(self._pairs()[0], samples_of, self._metrics or (), count)

    def curves(self, sample: Sample, cost: Cost | None, gaps: Sequence[str] = ()) -> pd.DataFrame:
        cells, a = self._cells, self._a
        pairs = _once_each(find_curve_pairs(cells, a, b, cost, self._unequal_temp) for b in self._baselines)
        met = {pair.a["setup"] for pair in pairs}
        own = cells[~cells["setup"].isin(met) & named_by(a.strategy, cells, a.plugins)]
        for model, task in own[["model", "task"]].drop_duplicates().to_numpy():
            print(f"Not compared: {model} on {task}, where a side has no curve.", file=sys.stderr)
        return self._marked(curve_table(pairs, sample, self._metrics, dict(self._gaps(gaps))))

    def _pairs(self) -> tuple[list[Pair], list[Pair]]:
        """Those to test, and those that are left out for unequal compute."""
        found = [find_pairs(self._cells, self._a, b, self._unequal_nfe, self._unequal_temp) for b in self._baselines]
        return _once_each(equal for equal, _ in found), _once_each(unequal for _, unequal in found)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(partial=warning) if (warning := partial_of(self._cells)) else table

    def _metric(self, name: str) -> str:
        numbers = self._cells.select_dtypes("float").dropna(axis="columns", how="all").columns
        known = [column for column in numbers if column not in (*SETTING, "unmask_temp")]
        if field_name(name) not in known:
            raise unknown_name("metric", name, known)
        return field_name(name)

    def _gaps(self, given: Sequence[str]) -> Iterator[tuple[str, float]]:
        bare = self._metrics if self._metrics and len(self._metrics) == 1 else _SCORES
        for name, _, value in (text.rpartition("=") for text in given):
            if (gap := _number(value, "--gap")) <= 0:
                raise UserError(f"--gap must be above 0, but it is {value}.")
            yield from ((metric, gap) for metric in ([self._metric(name)] if name else bare))


def _once_each(by_baseline: Iterable[Iterable[AnyPair]]) -> list[AnyPair]:
    """Two names may stand for the same rival."""
    return list({(pair.a.identity, pair.b.identity): pair for pair in chain(*by_baseline)}.values())


def _selected(cells: pd.DataFrame, only: Mapping[str, Sequence[Any]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells of the chosen models, tasks and templates, and their budgets that cannot be met."""
    adopt_metrics(cells := with_ppl_distance(cells))
    if unknown := only.keys() - {*_NAMED, *SELECTORS}:
        raise unknown_name("keyword", min(unknown), [*_NAMED, *SELECTORS])
    unmet = unmet_budgets(cells)
    for column in only.keys() & {*_NAMED}:
        known = {*cells.get(column, ()), *unmet.get(column, ())}
        wanted = [OWN + value if OWN + str(value) in known else value for value in only[column]]
        if lacking := [value for value in wanted if value not in known]:
            raise unknown_name(column, lacking[0], sorted(known))
        cells, unmet = (rows[rows[column].isin(wanted)] for rows in (cells, unmet))
    if cells.empty and len(unmet):
        raise UserError(f"There is nothing to compare. {unmet_text(unmet)}")
    return cells, unmet


def _mention_unmet(unmet: pd.DataFrame, levels: pd.DataFrame, sides: Sequence[Side]) -> None:
    for side in sides:
        # A side that has no cell for this reason would be called unknown.
        if len(own := _rows_of(unmet, side)) and _rows_of(levels, side).empty:
            raise UserError(f"There is nothing to compare. {unmet_text(own)}")
    if len(asked := pd.concat(_rows_of(unmet, side) for side in sides)):
        print(f"Not compared: {unmet_text(asked)}", file=sys.stderr)


def _rows_of(table: pd.DataFrame, side: Side) -> pd.DataFrame:
    rows = table[named_by(side.strategy, table, side.plugins)]
    for name, values in side.only.items():
        rows = rows[rows.reindex(columns=[SELECTORS[name]])[SELECTORS[name]].isin(values)]
    return rows


def _side(text: str, selected: Mapping[str, Sequence[Any]], plugins: Plugins) -> Side:
    name, _, written = text.partition("@")
    only = {key: tuple(values) for key in SELECTORS if (values := selected.get(key))}
    for item in written.split(",") if written else ():
        key, _, value = (part.strip() for part in (item if "=" in item else f"steps={item}").partition("="))
        if key not in SELECTORS:
            raise unknown_name("selector", key, SELECTORS)
        only[key] = (value if CELL_COLUMNS.get(key) is str else _number(value, f"In {text!r}, {key}"),)
    return Side(name.strip(), only, plugins)


def _number(text: str, what: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise UserError(f"{what} needs a number, not {text!r}.")


def _left_out(pairs: Sequence[Pair]) -> str:
    a, b = pairs[0].a, pairs[0].b
    if uncounted := uncounted_work(a, b):
        return f"Left out for unequal compute: {len(pairs)}, such as at {a['level']}. {uncounted[0]}."
    return (
        f"Left out for unequal NFE: {len(pairs)} at equal steps, such as {a.nfe:.0f} against {b.nfe:.0f} passes at "
        f"{a['level']}. --allow_unequal_nfe adds them."
    )
