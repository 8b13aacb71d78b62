"""`care-eval compare`."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.analysis.comparison import comparison_table
from care_eval.analysis.groups import SETTING, by_setting
from care_eval.analysis.pairing import SELECTORS, Pair, Side, find_pairs
from care_eval.analysis.power import MOST_UNITS
from care_eval.errors import UserError, unknown_name
from care_eval.records import column_name
from care_eval.report.tables import as_json, as_text, readable_table
from care_eval.store.files import read_table
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import Metric
from care_eval.study.layout import Layout
from care_eval.study.strategies import canonical_strategy, same_spelling

_LEGEND = (
    "gap is {a} minus {b}, paired over {unit}s, with its 95% interval. The verdict is {a}'s, by p_holm: Holm's\n"
    "correction over one metric's rows. two_se is the paper's rule, which finds differences that are not there."
)
_PPL_WARNING = "Lower perplexity counts as a win, but repetitive text has it too: read it with the other metrics."


def execute(arguments: Namespace) -> None:
    cells = _cells(arguments)
    sides = [_side(text, arguments, cells) for text in (arguments.a, arguments.b)]
    if sides[0] == sides[1]:
        raise UserError(f"Both sides are {arguments.a}. Name two strategies, or narrow one as in none@steps=64.")
    metrics = arguments.metric and [_metric(name, cells) for name in dict.fromkeys(arguments.metric)]
    gaps = dict(_gaps(arguments.gap or (), metrics, cells))
    pairs, left_out = find_pairs(cells, sides[0], sides[1], arguments.allow_unequal_nfe, arguments.allow_unequal_temp)
    table = comparison_table(pairs, metrics, gaps)
    if arguments.json:
        print(as_json(table.assign(partial=partial_of(cells)) if partial_of(cells) else table))
    else:
        print(as_text(readable_table("compare", table)), *_remarks(table), sep="\n\n")
    if partial_of(cells):
        print(partial_of(cells), file=sys.stderr)
    if left_out:
        print(_left_out(left_out), file=sys.stderr)


def _cells(arguments: Namespace) -> pd.DataFrame:
    path = Layout(arguments.outputs).table("", "cells")
    if not path.is_file():
        raise UserError(f"There is no {path}. Give --outputs the folder of a `care-eval run`, or results/STUDY.")
    cells = read_table(path)[0].to_pandas()
    for column in ("model", "task"):
        for value in (value for value in getattr(arguments, column) or () if value not in set(cells[column])):
            raise unknown_name(column, value, cells[column].unique())
        cells = cells[cells[column].isin(getattr(arguments, column) or cells[column])]
    return cells


def _side(text: str, arguments: Namespace, cells: pd.DataFrame) -> Side:
    name, _, written = text.partition("@")
    only = {key: tuple(values) for key in SELECTORS if (values := getattr(arguments, key))}
    for item in written.split(",") if written else ():
        key, _, value = (part.strip() for part in (item if "=" in item else f"steps={item}").partition("="))
        if key not in SELECTORS:
            raise unknown_name("selector", key, SELECTORS)
        only[key] = (_number(value, f"In {text!r}, {key}"),)
    # A plug-in's file may be gone, so its name is looked up among the cells'.
    name = next((known for known in cells["strategy"].unique() if same_spelling(known, name)), name)
    with suppress(UserError):
        name = canonical_strategy(name)
    return Side(name, only)


def _metric(name: str, cells: pd.DataFrame) -> str:
    numbers = cells.select_dtypes("float").dropna(axis="columns", how="all").columns
    known = [column for column in numbers if column not in (*SETTING, "unmask_temp")]
    if column_name(name) not in known:
        raise unknown_name("metric", name, known)
    return column_name(name)


def _gaps(given: Sequence[str], metrics: Sequence[str] | None, cells: pd.DataFrame) -> Iterator[tuple[str, float]]:
    for text in given:
        name, _, value = text.rpartition("=")
        if (gap := _number(value, "--gap")) <= 0:
            raise UserError(f"--gap must be above 0, but it is {value}.")
        bare = metrics if metrics and len(metrics) == 1 else [each.column for each in declared(Metric) if each.gap]
        yield from ((metric, gap) for metric in ([_metric(name, cells)] if name else bare))


def _number(text: str, what: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise UserError(f"{what} needs a number, not {text!r}.")


def _remarks(table: pd.DataFrame) -> Iterator[str]:
    first = table.iloc[0]
    yield _LEGEND.format(a=first["a"], b=first["b"], unit="s or ".join(table["unit"].unique()))
    if ((table["metric"] == "ppl") & (table["outcome"] != "inconclusive")).any():
        yield _PPL_WARNING
    for setting, rows in by_setting(table[table["outcome"] == "inconclusive"]):
        where = f" on {setting['model']}, {setting['task']}" * (table["setup"].nunique() > 1)
        if lines := [_advice(row, where) for _, row in rows.dropna(subset=["smallest_gap", "df"]).iterrows()]:
            yield "\n".join(lines)
    if (
        table["outcome"].eq("inconclusive") & table["smallest_gap"].notna() & table["seeds"].lt(2) & table["p"].isna()
    ).any():
        yield "One seed gives no variance, so no test and no advice. Run three or more."


def _advice(row: pd.Series, where: str) -> str:
    def count(column: str) -> str:
        return f"over {MOST_UNITS:,}" if pd.isna(row[column]) else f"{row[column]:,.0f}"

    return (
        f"To detect a gap of {row['smallest_gap']:g} in {row['metric']}{where} "
        f"at unmask_temp {row['a_unmask_temp']:g}, token_temp {row['a_token_temp']:g} "
        f"and NFE {row['a_nfe']:.0f} with 80% power, run {count('needed')} {row['unit']}s in all "
        f"({count('needed_if_variance_exact')} if the variance of these {row['df'] + 1:.0f} were exact)."
    )


def _left_out(pairs: Sequence[Pair]) -> str:
    a, b = pairs[0].a, pairs[0].b
    return (
        f"Left out for unequal NFE: {len(pairs)} at equal steps, such as {a.nfe:.0f} against {b.nfe:.0f} passes at "
        f"{a['level']}. --allow_unequal_nfe adds them."
    )
