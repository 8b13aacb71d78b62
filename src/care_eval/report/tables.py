"""Tables for people: Markdown, booktabs LaTeX and plain text. Parquet holds every column, unrounded."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tabulate import tabulate

from care_eval.analysis.groups import FACTORS, SETTING, by_setting
from care_eval.report.columns import METRIC_VALUES, TEXT_COLUMNS
from care_eval.report.wording import cell_text, details, heading, with_error
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import EACH_OWN, metric_named, own_metrics
from care_eval.study.declarations.product import Product, Shown

_MARKS = "±~?"
_EMPTY = "The table has no rows."
# Also after whatever a spreadsheet may be set to split at, since quotes protect only against the comma.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\n]))(?=[\s"]*[=+\-@＝＋－＠])""")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$", "±": r"$\pm$", "[": "{[}", "*": "{*}"},
}


@dataclass(frozen=True)
class Section:
    """One setting's rows as text. Notes are numbered and stand below, since they repeat and are long."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    footnotes: list[str]

    def layout(self, style: str, escape: Callable[[str], str]) -> str:
        rows = [[escape(_one_line(cell)) for cell in row] for row in self.rows]
        aligned = ["left" if column in TEXT_COLUMNS else "right" for column in self.columns]
        headers = [escape(column) for column in self.columns]
        return str(tabulate(rows, headers, style, colalign=aligned, disable_numparse=True))


def readable_table(name: str, table: pd.DataFrame) -> list[Section]:
    own = {product.name: product.shown for product in declared(Product) if product.kind != "figure"}[name]
    shown, sections = own or Shown(" ".join(c for c in table if c not in (*SETTING, "notes"))), []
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
        names = [each for each in rows.columns if each.startswith(name[:-1]) and not each.endswith("_se")]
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
    return with_error(style, row[name], row.get(f"{name}_se") if "±" in column else None, places)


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


def as_json(table: pd.DataFrame) -> str:
    """A list of objects, with null for a missing value."""
    return json.dumps(table.astype(object).where(table.notna(), None).to_dict("records"), indent=1, allow_nan=False)


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe, and every line ends in a line feed."""

    def inert(value: Any) -> Any:
        # Python 3.11's writer would leave a carriage return unquoted, where it starts a new row.
        return _FORMULA.sub("'", re.sub(r"\r\n?", "\n", value)) if isinstance(value, str) else value

    return str(table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def as_text(sections: list[Section]) -> str:
    return "\n\n".join(
        "\n".join(filter(None, [section.title, section.layout("simple", str), *section.footnotes]))
        for section in sections
    )


def as_markdown(sections: list[Section], caption: str = "") -> str:
    blocks = [_markdown(text) for text in (caption, "" if sections else _EMPTY) if text]
    for section in sections:
        blocks += [f"**{_markdown(section.title)}**"] * bool(section.title) + [section.layout("pipe", _markdown)]
        blocks += map(_markdown, section.footnotes)
    return "\n\n".join(blocks) + "\n"


def as_latex(sections: list[Section], caption: str = "") -> str:
    blocks = [rf"\par\noindent {_latex(text)}" for text in (caption, "" if sections else _EMPTY) if text]
    for section in sections:
        body = section.layout("latex_raw", _latex).splitlines()
        rules = iter((r"\toprule", r"\midrule", r"\bottomrule"))
        lines = [next(rules) if line == r"\hline" else line for line in body]
        notes = [rf"\par{{\footnotesize {_latex(note)}}}" for note in section.footnotes]
        title = rf"\par\noindent {_latex(section.title)}" * bool(section.title)
        blocks.append("\n".join([rf"{title}\par\noindent", *lines, *notes]))
    return "\n\n".join(blocks) + "\n"


def _markdown(text: str) -> str:
    # An underscore between letters is plain text already.
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"\\{found[0]}", _one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def _one_line(text: str) -> str:
    """A line break would end a row or start a heading, and a control character would reach TeX or a terminal."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
