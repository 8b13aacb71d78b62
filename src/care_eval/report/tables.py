"""Tables as people see them: a subtable for each setting, as plain text, Markdown or HTML."""

import html
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from textwrap import TextWrapper
from typing import Any

import pandas as pd
from tabulate import tabulate

from care_eval.analysis.groups import FACTORS, SETTING, TUNED_AXIS, by_setting, judged_metrics, temperatures_in
from care_eval.analysis.views import SettingView
from care_eval.report.wording import METRIC_VALUES, TEXT_COLUMNS, cell_text, details, heading, one_line, with_error
from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import EACH_OWN, metric_named, own_metrics
from care_eval.study.declarations.product import Product, Shown

Row = Mapping[Any, Any]
EMPTY = "The table has no rows."
#: A column of this name after a metric's marks the rows that lead in it.
LEADS = "_leads_in"
# A formula can also start after whatever a spreadsheet may split at, since quotes protect only against the comma.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\n]))(?=[\s"]*[=+\-@＝＋－＠])""")
_ROW_KEYS = (*FACTORS, "token_temp")
_SUMMARY_ROWS = 24
_WORD_WIDTH = 12
_WITH_ERRORS = ("mauve", "ppl", "bigram_kl", "bigram_sq")


@dataclass(frozen=True)
class Subtable:
    """One setting's rows as text. Notes are numbered and stand below, since they repeat and are long."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    footnotes: list[str]
    #: As in `Shown`.
    signs: Mapping[str, str] = field(default_factory=dict)

    def signed(self, column: str, heading: str) -> str:
        return f"{heading} ({self.signs[column]})" if column in self.signs else heading

    def layout(self, style: str, escape: Callable[[str], str]) -> str:
        rows = [[escape(one_line(cell)) for cell in row] for row in self.rows]
        aligned = ["left" if column in TEXT_COLUMNS else "right" for column in self.columns]
        headers = [escape(self.signed(column, column)) for column in self.columns]
        return str(tabulate(rows, headers, style, colalign=aligned, disable_numparse=True))


def shown_of(product: Product, table: pd.DataFrame) -> Shown:
    """A table that declares no shape shows all of its columns."""
    if product.shown != Shown():
        return product.shown
    keys = [name for name in table if name in (*FACTORS, "seed", "level", "budget", "metric")]
    values = [name for name in table if name not in (*keys, *SETTING, "notes")]
    return Shown(" ".join(keys), " ".join(values), legend=product.legend)


def readable_table(name: str, table: pd.DataFrame, shown: Shown | None = None) -> list[Subtable]:
    """`shown` takes the place of the table's own.

    A key that is listed with values, as in `seed=mauve,ppl`, has a column for each level and a subtable for each value.
    """
    product = next(each for each in declared(Product) if each.name == name and each.kind != "figure")
    shown, subtables = shown or shown_of(product, table), []
    listed = _listed(shown, table)
    for setting, rows in by_setting(table, ignoring=list(listed)) if len(table) else ():
        title = one_line(": ".join(filter(None, [heading(setting), details(setting)])))
        columns = _present(rows, listed)
        if key := next((name for name in listed if listed[name]), None):
            values = _present(rows, listed[key].split(","))
            subtables += [_side_by_side(title, columns, rows, key, value, shown) for value in values]
        else:
            subtables.append(_subtable(title, columns, rows, shown))
    return subtables


def _listed(shown: Shown, table: pd.DataFrame) -> dict[str, str]:
    """The columns as `Shown.listed` writes them, each with the values that follow its = sign."""
    if not (columns := shown.listed.split()):
        more = shown.more.split()
        own = (each for each in (*shown.keys, *shown.beside.split(), *shown.values.split()) if each not in more)
        columns = [f"{each}?" for each in (*own, *more) if each != "notes"]
    listed: dict[str, str] = {}
    for name, _, values in (column.partition("=") for column in columns):
        if TUNED_AXIS in table and "unmask_temp" in name:
            # Tuning gives each method two temperatures of its own, so these stand together in its row.
            listed |= dict.fromkeys([name, name.replace("unmask_temp", "token_temp"), *values.split(",")], "")
        else:
            listed[name] = values
    return listed


def _present(rows: pd.DataFrame, listed: Iterable[str]) -> list[str]:
    present = []
    for column in listed:
        meant = meant_columns(rows, column.removesuffix("?"))
        present += [name for name in meant if not column.endswith("?") or rows[name].notna().any()]
    return list(dict.fromkeys(present))


def meant_columns(rows: pd.DataFrame, columns: str) -> list[str]:
    """Those of the rows' columns that a `Shown` means by these."""
    meant = []
    for name in columns.split():
        if name.endswith("*"):
            meant += [each for each in rows.columns if each.startswith(name[:-1]) and not each.endswith(("_se", LEADS))]
        else:
            meant += own_metrics(rows) if name == EACH_OWN else [name]
    return [name for name in meant if name in rows]


def _text(name: str, row: Row, columns: list[str], shown: Shown) -> str:
    if isinstance(row[name], str):
        return str(row[name])
    if pd.notna(row.get(f"{name}_low")) and f"{name}_low" not in columns:
        return "{} ({} to {})".format(*(cell_text(name, row[name + end]) for end in ("", "_low", "_high")))
    # Perplexities share columns with scores from 0 to 1, and need fewer decimals.
    places = metric_named(row.get("metric", "")).compared_decimals if name in METRIC_VALUES else None
    style = "percent" if shown.percent and name.startswith("score") else name
    return with_error(style, row[name], row.get(f"{name}_se"), places)


def _subtable(title: str, columns: list[str], table: pd.DataFrame, shown: Shown) -> Subtable:
    rows = [[_text(name, row, columns, shown) for name in columns] for row in table.to_dict("records")]
    notes = [cell_text("notes", note) for note in table.get("notes", [])]
    numbers = {note: str(n) for n, note in enumerate(dict.fromkeys(filter(None, notes)), start=1)}
    if numbers:
        columns = [*columns, "notes"]
        rows = [[*row, numbers.get(note, "")] for row, note in zip(rows, notes, strict=True)]
    return Subtable(title, columns, rows, [f"({number}) {note}" for note, number in numbers.items()], shown.signs)


def _side_by_side(title: str, columns: list[str], table: pd.DataFrame, key: str, value: str, shown: Shown) -> Subtable:
    """A row without a level of the key, as the human reference is, has its value under each."""
    levels, place, rows = sorted(table[key].dropna().unique()), columns.index(key), []
    others = [name for name in columns if name != key]
    for _, same in table.groupby([name for name in others if name in _ROW_KEYS], sort=False, dropna=False):
        records = same.to_dict("records")
        found = {row[key]: _text(value, row, columns, shown) for row in records}
        lacking = _text(value, records[0], columns, shown) if pd.isna(records[0][key]) else "-"
        texts = []
        for name in others:
            # An adaptive strategy's passes differ from level to level, and then their range is shown.
            ends = (_text(name, pick(records, key=itemgetter(name)), columns, shown) for pick in (min, max))
            texts.append(" to ".join(dict.fromkeys(ends)))
        rows.append([*texts[:place], *(found.get(level, lacking) for level in levels), *texts[place:]])
    headers = [*others[:place], *(cell_text(key, level) for level in levels), *others[place:]]
    return Subtable(f"{value} by {key}; {title}", headers, rows, [])


def as_json(table: pd.DataFrame) -> str:
    """A list of objects, with null for a missing value."""
    return json.dumps(table.astype(object).where(table.notna(), None).to_dict("records"), indent=1, allow_nan=False)


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe, and every line ends in a line feed."""

    def inert(value: Any) -> Any:
        # Python 3.11's writer would leave a carriage return unquoted, where it starts a new row.
        return _FORMULA.sub("'", re.sub(r"\r\n?", "\n", value)) if isinstance(value, str) else value

    return str(table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def as_text(subtables: list[Subtable]) -> str:
    return "\n\n".join(
        "\n".join(filter(None, [subtable.title, subtable.layout("simple", str), *subtable.footnotes]))
        for subtable in subtables
    )


def as_markdown(subtables: list[Subtable], caption: str = "") -> str:
    blocks = [_markdown(text) for text in (caption, "" if subtables else EMPTY) if text]
    for subtable in subtables:
        if subtable.title:
            blocks.append(f"**{_markdown(subtable.title)}**")
        blocks += [subtable.layout("pipe", _markdown), *map(_markdown, subtable.footnotes)]
    return "\n\n".join(blocks) + "\n"


def as_html(subtables: list[Subtable]) -> str:
    lines = []
    for subtable in subtables:
        lines += [f"<h3>{html.escape(subtable.title)}</h3>", subtable.layout("html", str)]
        lines += (f"<p>{html.escape(note)}</p>" for note in subtable.footnotes)
    return "\n".join(lines)


def _markdown(text: str) -> str:
    # An underscore between letters is plain text already.
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"\\{found[0]}", one_line(text))


def conclusions_text(conclusions: pd.DataFrame, most: int | None = None, width: int = 120) -> str:
    """Each setting's conclusions, or its first `most`, with the word before each sentence."""
    blocks, settings = [], list(by_setting(conclusions))
    wrapper = TextWrapper(width, subsequent_indent=" " * _WORD_WIDTH, break_long_words=False, break_on_hyphens=False)
    for setting, rows in settings:
        lines = [f"{heading(setting)}: {details(setting)}"] if len(settings) > 1 else []
        for word, sentence in rows[["conclusion", "sentence"]].to_numpy()[:most]:
            lines.append(wrapper.fill(f"{word:{_WORD_WIDTH}}{one_line(sentence)}"))
        if most is not None and len(rows) > most:
            lines.append(f"{len(rows) - most} more are in the table conclusions.")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def cut_off_notes(rows: pd.DataFrame) -> list[str]:
    if "cut_off" not in rows or (shares := rows["cut_off"].dropna()).empty:
        return []
    extent = f" ({_percent(shares.min())} to {_percent(shares.max())} by row)" if shares.nunique() > 1 else ""
    advice = " More generate_tokens would give them room." if shares.any() else ""
    return [f"The length cut off {_percent(shares.mean())} of the answers{extent}.{advice}"]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def means_subtable(view: SettingView) -> Subtable:
    """A setting in the study's summary."""
    means, notes = view.means, cut_off_notes(view.means)
    columns, rows = ["strategy", "steps", *temperatures_in(means), "nfe"], means.head(_SUMMARY_ROWS).to_dict("records")
    if view.is_text:
        columns.append("acceptance")
        rows.append({"strategy": "human", **view.human})
    columns += judged_metrics(means)
    if pd.notna(truth := means["ppl_true"].iloc[0]):
        notes.append(f'The true perplexity is {truth:.1f}; "human" is text drawn from the chain itself.')
    if len(means) > _SUMMARY_ROWS:
        notes.append(f"{len(means) - _SUMMARY_ROWS} more rows are in the cells table.")
    notes += [f"! {warning}" for warning in view.shortfalls + view.flags]
    errors = {name: f"{name}_se" for name in _WITH_ERRORS}
    texts = [[with_error(name, row.get(name), row.get(errors.get(name))) for name in columns] for row in rows]
    return Subtable(f"{heading(view.setting)}\n{details(view.setting)}", columns, texts, notes)
