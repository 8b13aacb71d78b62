"""The shape in which a printed table fits its width."""

from collections.abc import Iterator, Sequence

import pandas as pd

from care_eval.analysis.conclusions import in_a_list
from care_eval.analysis.groups import is_temperature
from care_eval.errors import UserError, unknown_name
from care_eval.report.pivot import MODEL, WHERE, Shape, Words, error_column, pivoted
from care_eval.report.tables import Row, meant_columns
from care_eval.report.tabular import Sheet
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.product import Shown
from care_eval.study.exhibits import PAGE_INCHES, Exhibit

#: A table of more lines does not fit a page with its caption.
_MOST_LINES = 56
#: Columns are grouped only if this share of the places then has a value.
_LEAST_FILLED = 0.5


def shape_of(table: pd.DataFrame, shown: Shown, exhibit: Exhibit, tuned: bool) -> Shape:
    def listed(columns: str) -> list[str]:
        return [{"model": MODEL, "task": WHERE}.get(name, name) for name in columns.split()]

    def varied(columns: list[str]) -> list[str]:
        return [name for name in dict.fromkeys(columns) if name in table and measured[name].nunique(dropna=False) > 1]

    measured = table[~table.filter(["strategy"]).eq("human").any(axis="columns")]
    # Tuning gives each method a temperature of its own.
    sections = [name for name in listed(shown.sections) if not (tuned and is_temperature(name, table))]
    rows, across = listed(shown.rows), listed(shown.across)
    keys = [MODEL, WHERE, *across, *sections, *rows]
    if exhibit.across is not None:
        across = listed(" ".join(exhibit.across).replace("budget", "level" if "level" in keys else "budget"))
        for name in (name for name in across if name not in keys):
            known = {*shown.keys, "model", "task"}
            raise unknown_name("column to group by", name, known, f"There are: {', '.join(sorted(known))}.")
    names = [name for name in rows[:1] if name in table and name not in across]
    rows = list(dict.fromkeys([*names, *varied([name for name in rows if name not in across])]))
    sections = varied([name for name in keys if name not in (*across, *rows)])
    beside, values = shown.beside.split(), meant_columns(table, shown.values)
    if exhibit.columns:
        beside, values = [], [name for name in exhibit.columns if name not in (*sections, *rows, *varied(across))]
    elif not _flops_matter(table):
        values = [name for name in values if name != "flops"]
    # These stand beside other values.
    errors = {error_column(name, table) for name in values if name != "se"} - {"se"} | {"notes"}
    beside, values = ([name for name in own if name in table and name not in errors] for own in (beside, values))
    if not values:
        raise UserError(f"Choose a column with values too: {in_a_list(exhibit.columns or ())} only names the rows.")
    values = [name for name in values if table[name].notna().any() and table[name].ne("").any()] or values[:1]
    spread = frozenset(name for name in values if error_column(name, table) in table or f"{name}_low" in table)
    spread -= {"gap"} if "se" in values else set()
    return Shape(sections, rows, varied(across), beside, values, spread)


def _flops_matter(table: pd.DataFrame) -> bool:
    """Whether they are a budget, or some passes of one setting cost clearly more than others."""
    if "flops" not in table or "nfe" not in table:
        return False
    a_pass = (table["flops"].astype(float) / table["nfe"]).groupby([table[MODEL], table[WHERE]])
    budgets = table.get("budget", pd.Series()).dropna()
    return bool((a_pass.max() > 1.1 * a_pass.min()).any()) or any(stored_budget(b).unit == "flops" for b in budgets)


def fitted(rows: list[Row], shape: Shape, words: Words, exhibit: Exhibit) -> tuple[Sheet, Shape]:
    """A study's own table loses its last columns if no shape has room for them, and an author's is refused."""
    values = [name for name in shape.values if any(pd.notna(row.get(name)) for row in rows)] or shape.values[:1]
    sheet = None
    for count in range(len(values), 0, -1):
        fewer = shape._replace(values=values[:count])
        for own in _shapes(rows, fewer, words, exhibit):
            sheet, filled = pivoted(rows, own, words)
            inches = sheet.easy_inches if own.with_spread - _asked_errors(own, exhibit) else sheet.least_inches
            if inches <= exhibit.inches and (filled >= _LEAST_FILLED or exhibit.across is not None):
                if count < len(values) and exhibit.shapes_a_table:
                    raise _too_wide(exhibit, f"Drop {in_a_list(values[count:])}: --columns {' '.join(values[:count])}")
                return sheet, own
    if exhibit.shapes_a_table or sheet is None:
        advice = "Group by less with --across, choose" if exhibit.across else "Choose"
        raise _too_wide(exhibit, f"{advice} fewer rows with --where, or shorter --names")
    return sheet, own


def _shapes(rows: list[Row], shape: Shape, words: Words, exhibit: Exhibit) -> Iterator[Shape]:
    """From the widest to the narrowest: errors go unless they were asked for, and then groups become sections."""
    for moved in range(1 if exhibit.across is not None else len(shape.across) + 1):
        # The model and the task are the outermost headings, whether of sections or of columns.
        sections = sorted([*shape.sections, *shape.across[:moved]], key=lambda name: (name != MODEL, name != WHERE))
        across = sorted(shape.across[moved:], key=lambda name: (name != MODEL, name != WHERE))
        names = list(shape.rows)
        while sections and _count(rows, [*sections, *names], words) < 2 * _count(rows, sections, words) > 2:
            names.insert(min(1, len(names)), sections.pop())
        for spread in dict.fromkeys((shape.with_spread, _asked_errors(shape, exhibit))):
            yield shape._replace(sections=sections, rows=names, across=across, with_spread=spread)


def _asked_errors(shape: Shape, exhibit: Exhibit) -> frozenset[str]:
    return frozenset(name for name in shape.with_spread if f"{name}_se" in (exhibit.columns or ()))


def _count(rows: list[Row], columns: list[str], words: Words) -> int:
    keys = {tuple(words.key(name, row) for name in columns) for row in rows}
    return sum(None not in own for own in keys)


def _too_wide(exhibit: Exhibit, advice: str) -> UserError:
    return UserError(
        f"The table {exhibit.of} is wider than {exhibit.inches:g} inches. {advice}. Or give it more --width."
    )


def is_long(sheets: Sequence[Sheet], exhibit: Exhibit) -> bool:
    """Only a table at a page's width can go on over pages."""
    lines = sum(sheet.lines(exhibit.inches) for sheet in sheets)
    if lines > _MOST_LINES and exhibit.inches < PAGE_INCHES:
        raise UserError(
            f"The table {exhibit.of} has {lines} lines at this width, and a column holds {_MOST_LINES}. "
            "Choose fewer rows with --where or --strategy."
        )
    return lines > _MOST_LINES
