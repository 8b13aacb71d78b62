"""A table as people see it: its shown columns as text, a section for each setting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tabulate import tabulate

from care_eval.analysis.groups import FACTORS, SETTING, by_setting
from care_eval.report.columns import METRIC_VALUES, TEXT_COLUMNS
from care_eval.report.tex import one_line
from care_eval.report.wording import cell_text, details, heading, with_error
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import EACH_OWN, metric_named, own_metrics
from care_eval.study.declarations.product import Product, Shown

_MARKS = "±~?"
#: A column of this name after a metric's marks the rows that lead in it.
LEADS = "_leads_in"


class Best(str):
    """A value that a paper would set in bold."""


@dataclass(frozen=True)
class Section:
    """One setting's rows as text. Notes are numbered and stand below, since they repeat and are long."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    footnotes: list[str]

    def layout(self, style: str, escape: Callable[[str], str]) -> str:
        rows = [[escape(one_line(cell)) for cell in row] for row in self.rows]
        aligned = ["left" if column in TEXT_COLUMNS else "right" for column in self.columns]
        headers = [escape(column) for column in self.columns]
        return str(tabulate(rows, headers, style, colalign=aligned, disable_numparse=True))


def shown_of(name: str, table: pd.DataFrame) -> Shown:
    own = {product.name: product.shown for product in declared(Product) if product.kind != "figure"}[name]
    return own or Shown(" ".join(c for c in table if c not in (*SETTING, "notes")))


def readable_table(name: str, table: pd.DataFrame, shown: Shown | None = None) -> list[Section]:
    """`shown` takes the place of the table's own columns."""
    shown, sections = shown or shown_of(name, table), []
    for setting, group in by_setting(table, ignoring=shown.columns.split()) if len(table) else ():
        title = " ".join(": ".join(filter(None, [heading(setting), details(setting)])).split())
        if shown.across is None:
            sections.append(_listed(title, shown, group))
        else:
            values = [value for value in shown.values.split() if _has(group, value)] or shown.values.split()[:1]
            sections += [_spread(title, shown, group, value) for value in values]
    return sections


def _has(rows: pd.DataFrame, column: str) -> bool:
    return column.rstrip(_MARKS) in rows and bool(rows[column.rstrip(_MARKS)].notna().any())


def _present(rows: pd.DataFrame, columns: str) -> list[str]:
    named = [each for column in columns.split() for each in _meant(rows, column)]
    return [c for c in named if (_has(rows, c) if c.endswith("?") else c.rstrip(_MARKS) in rows)]


def _meant(rows: pd.DataFrame, column: str) -> list[str]:
    name = column.rstrip(_MARKS)
    if name.endswith("*"):
        names = [each for each in rows.columns if each.startswith(name[:-1]) and not each.endswith(("_se", LEADS))]
    else:
        names = own_metrics(rows) if name == EACH_OWN else [name]
    return [each + column.removeprefix(name) for each in names]


def _text(column: str, row: dict[str, Any], percent: bool = False) -> str:
    name = column.rstrip(_MARKS)
    # Perplexities share columns with scores from 0 to 1, and need fewer decimals.
    places = metric_named(row.get("metric", "")).compared_decimals if name in METRIC_VALUES else None
    style = "percent" if percent and name.startswith("score") else name
    if "~" in column and pd.notna(row[f"{name}_low"]):
        return "{} ({} to {})".format(*(cell_text(name, row[name + end]) for end in ("", "_low", "_high")))
    text = with_error(style, row[name], row.get(f"{name}_se") if "±" in column else None, places)
    return Best(text) if row.get(name + LEADS) is True else text


def _listed(title: str, shown: Shown, group: pd.DataFrame) -> Section:
    columns = _present(group, shown.columns)
    rows = [[_text(column, row, shown.percent) for column in columns] for row in group.to_dict("records")]
    notes = [cell_text("notes", text) for text in group.get("notes", [])]
    numbers = {note: n for n, note in enumerate(dict.fromkeys(filter(None, notes)), start=1)}
    if numbers:
        columns.append("notes")
        rows = [[*row, str(numbers.get(note, ""))] for row, note in zip(rows, notes, strict=True)]
    footnotes = [f"({number}) {note}" for note, number in numbers.items()]
    return Section(title, [column.rstrip(_MARKS) for column in columns], rows, footnotes)


def _spread(title: str, shown: Shown, group: pd.DataFrame, value: str) -> Section:
    """A column for each value of `across`. A row without one, as the human reference is, fills them all."""
    assert shown.across is not None
    before, after = _present(group, shown.columns), _present(group, shown.after)
    levels = sorted(group[shown.across].dropna().unique())
    rows = []
    for _, same in group.groupby([column for column in before if column in FACTORS], sort=False, dropna=False):
        records = same.to_dict("records")
        found = {row[shown.across]: _text(value, row) for row in records}
        default = _text(value, records[0]) if pd.isna(records[0][shown.across]) else "-"
        middle = [found.get(level, default) for level in levels]
        rows.append([*(_text(c, records[0]) for c in before), *middle, *(_text(c, records[0]) for c in after)])
    headers = [*before, *(cell_text(shown.across, level) for level in levels), *after]
    return Section(f"{value.rstrip('±')} by {shown.across}; {title}", headers, rows, [])
