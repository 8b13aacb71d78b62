"""From strategies' names, as a user writes them, to their verdicts."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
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


def compare_cells(
    cells: pd.DataFrame,
    names: Sequence[str],
    metric: Sequence[str],
    gap: Sequence[str],
    allow_unequal: tuple[bool, bool],
    selected: Mapping[str, Sequence[Any]],
    errors: ErrorsByDocument,
    plugins: Plugins = dict,
) -> pd.DataFrame:
    """Tests the first name against each of the others. `allow_unequal` is for the passes, and for the temperature."""
    cells, sides, metrics = _asked(cells, names, metric, selected, plugins)
    pairs, left_out = _pairs(cells, sides, allow_unequal)
    table = comparison_table(pairs, cells, errors, metrics, dict(_gaps(gap, metrics, cells)))
    if left_out:
        print(_left_out(left_out), file=sys.stderr)
    return table.assign(partial=partial_of(cells)) if partial_of(cells) else table


def compare_samples(
    cells: pd.DataFrame,
    names: Sequence[str],
    metric: Sequence[str],
    allow_unequal: tuple[bool, bool],
    selected: Mapping[str, Sequence[Any]],
    samples_of: Callable[[pd.DataFrame], pd.DataFrame],
    count: int,
    plugins: Plugins = dict,
) -> pd.DataFrame:
    """Examples of the pairs that `compare_cells` tests, which have the same numbers in `pair`."""
    cells, sides, metrics = _asked(cells, names, metric, selected, plugins)
    return examples_table(_pairs(cells, sides, allow_unequal)[0], samples_of, metrics or (), count)


def compare_curves(
    cells: pd.DataFrame,
    names: Sequence[str],
    metric: Sequence[str],
    gap: Sequence[str],
    allow_unequal_temp: bool,
    selected: Mapping[str, Sequence[Any]],
    cost: Cost | None,
    sample: Sample,
    plugins: Plugins = dict,
) -> pd.DataFrame:
    """As `compare_cells`, for whole curves."""
    cells, (a, *baselines), metrics = _asked(cells, names, metric, selected, plugins)
    pairs = _once_each([pair for b in baselines for pair in find_curve_pairs(cells, a, b, cost, allow_unequal_temp)])
    met = {pair.a["setup"] for pair in pairs}
    own = cells[~cells["setup"].isin(met) & named_by(a.strategy, cells, plugins)]
    for model, task in own[["model", "task"]].drop_duplicates().to_numpy():
        print(f"Not compared: {model} on {task}, where a side has no curve.", file=sys.stderr)
    table = curve_table(pairs, sample, metrics, dict(_gaps(gap, metrics, cells)))
    return table.assign(partial=partial_of(cells)) if partial_of(cells) else table


def _asked(
    cells: pd.DataFrame,
    names: Sequence[str],
    metric: Sequence[str],
    selected: Mapping[str, Sequence[Any]],
    plugins: Plugins,
) -> tuple[pd.DataFrame, list[Side], list[str] | None]:
    """The cells of the selected models and tasks, the sides and the metrics, all checked."""
    adopt_metrics(cells := with_ppl_distance(cells))
    for column in selected.keys() - {*_NAMED, *SELECTORS}:
        raise unknown_name("keyword", column, [*_NAMED, *SELECTORS])
    unmet = unmet_budgets(cells)
    for column in selected.keys() & {*_NAMED}:
        known = {*cells.get(column, ()), *unmet.get(column, ())}
        wanted = [OWN + value if OWN + str(value) in known else value for value in selected[column]]
        for value in (value for value in wanted if value not in known):
            raise unknown_name(column, value, sorted(known))
        cells, unmet = (rows[rows[column].isin(wanted)] for rows in (cells, unmet))
    if cells.empty and len(unmet):
        raise UserError(f"There is nothing to compare. {unmet_text(unmet)}")
    a, *baselines = (_side(name, selected, plugins) for name in names)
    metrics = [_metric(name, cells) for name in dict.fromkeys(metric)] or None
    if len(unmet):
        for side in (a, *baselines):
            _require_met(unmet, by_level(cells), side)
        if len(unmet := pd.concat(_rows_of(unmet, side) for side in (a, *baselines))):
            print(f"Not compared: {unmet_text(unmet)}", file=sys.stderr)
    return cells, [a, *baselines], metrics


def _pairs(
    cells: pd.DataFrame, sides: Sequence[Side], allow_unequal: tuple[bool, bool]
) -> tuple[list[Pair], list[Pair]]:
    """Those to test, and those that were left out for unequal compute."""
    pairs, left_out = [], []
    for b in sides[1:]:
        equal, unequal = find_pairs(cells, sides[0], b, *allow_unequal)
        pairs += equal
        left_out += unequal
    return _once_each(pairs), _once_each(left_out)


def _once_each(pairs: Sequence[AnyPair]) -> list[AnyPair]:
    """Two names may stand for the same rival."""
    return list({(pair.a.identity, pair.b.identity): pair for pair in pairs}.values())


def _require_met(unmet: pd.DataFrame, levels: pd.DataFrame, side: Side) -> None:
    """A side that has no cell for this reason would be called unknown."""
    if len(own := _rows_of(unmet, side)) and _rows_of(levels, side).empty:
        raise UserError(f"There is nothing to compare. {unmet_text(own)}")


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


def _metric(name: str, cells: pd.DataFrame) -> str:
    numbers = cells.select_dtypes("float").dropna(axis="columns", how="all").columns
    known = [column for column in numbers if column not in (*SETTING, "unmask_temp")]
    if field_name(name) not in known:
        raise unknown_name("metric", name, known)
    return field_name(name)


def _gaps(given: Sequence[str], metrics: Sequence[str] | None, cells: pd.DataFrame) -> Iterator[tuple[str, float]]:
    for text in given:
        name, _, value = text.rpartition("=")
        if (gap := _number(value, "--gap")) <= 0:
            raise UserError(f"--gap must be above 0, but it is {value}.")
        bare = metrics if metrics and len(metrics) == 1 else _SCORES
        yield from ((metric, gap) for metric in ([_metric(name, cells)] if name else bare))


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
