"""A table's rows in a paper's shape: some columns name rows or sections, and others group the values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from care_eval.analysis.budgets import MISSED, SATURATED
from care_eval.analysis.conclusions import BETTER, OPEN, TRADE_OFF, VOID, WORSE
from care_eval.analysis.paired import EQUIVALENT
from care_eval.report.names import Names, capitalised, column_title, heading_of, in_prose, value_name
from care_eval.report.tables import LEADS, Row
from care_eval.report.tabular import ABSENT, Column, Entry, Sheet
from care_eval.report.wording import METRIC_VALUES, TEXT_COLUMNS, cell_text
from care_eval.store.format1 import stored_budget
from care_eval.study.declarations.metric import metric_named
from care_eval.study.limit import UNMET

#: The columns that hold a row's model and the rest of its setting, as they are printed.
MODEL, WHERE = "printed_model", "printed_setting"
SYMBOLS = {BETTER: "△", WORSE: "▽", TRADE_OFF: "⇌", EQUIVALENT: "≈", OPEN: "?", VOID: "×"}
_TITLES = {MODEL: "Model", WHERE: "Task", "strategy": "Method", "method": "Method"}
_TITLES |= {"ppl": "PPL↓", "gen_ppl": "PPL↓", "none_ppl": "Baseline PPL", "remasking": "Remask"}


class Flag(NamedTuple):
    sign: str
    meaning: str
    column: str
    #: The values that raise it; by default any that is true.
    values: tuple[str, ...] = ()
    #: Whether it follows the conclusion's symbol. Others follow the NFE.
    qualifies: bool = False

    def is_on(self, row: Row) -> bool:
        value = row.get(self.column)
        return value in self.values if self.values else pd.notna(value) and bool(value)


FLAGS = (
    Flag("†", "It cannot spend the whole budget", "status", (SATURATED,)),
    Flag("†", "It fills the canvas before its steps run out", "saturated"),
    Flag("‡", "It misses the budget, or cannot meet it", "status", (MISSED, UNMET)),
    Flag("*", "The standard error is 0.03 or more", "noisy"),
    Flag("*", "The gain does not hold against the baseline at another temperature", "free_at", qualifies=True),
    Flag("§", "It does not beat a vote of several cheaper answers", "rival_vote", qualifies=True),
)


class Shape(NamedTuple):
    """As a product's `Shown`, with only columns that the table has. Its keys are those that vary."""

    sections: list[str]
    rows: list[str]
    across: list[str]
    beside: list[str]
    values: list[str]
    #: The values that have their standard error or their interval.
    with_spread: frozenset[str]


@dataclass(frozen=True)
class Words:
    """What one table calls things."""

    names: Names
    #: The strategies that come first, and the study's levels, each in their order.
    order: Sequence[str]
    levels: Sequence[str]
    #: All of the study's strategies, which a note may name.
    strategies: Sequence[str]
    #: By its text, the letter of each footnote.
    notes: dict[str, str]
    percent: bool

    @property
    def human(self) -> str:
        return value_name("strategy", "human", self.names)

    def key(self, column: str, row: Row) -> Any:
        """What tells a row from others in that column, or None."""
        value = row.get(column)
        if pd.isna(value):
            return None
        return self.text(column, row) if isinstance(value, str) else value

    def text(self, column: str, row: Row, suffix: str = "") -> str:
        value: Any = row.get(column + suffix)
        if isinstance(value, str):
            is_printed = column in (MODEL, WHERE, "settings")
            return value if is_printed else value_name(column, value, self.names, self.strategies)
        if pd.isna(value):
            return ABSENT
        if column.endswith("nfe") and value >= 100:
            return f"{value:.0f}"
        metric = row["metric"] if isinstance(row.get("metric"), str) else "mauve"
        places = metric_named(metric).decimals if column in METRIC_VALUES else None
        text = cell_text("percent" if self.percent and column.startswith("score") else column, value, places)
        return text if text.strip("-0.") else text.removeprefix("-")

    def label(self, column: str, key: Any, is_narrow: bool = False) -> str:
        """A key where no heading says what it is."""
        if key is None or (isinstance(key, str) and column not in ("grid", "unit", "recipe")):
            return key or ""
        if column == "budget":
            return str(stored_budget(key))
        if column == "steps":
            return f"{cell_text(column, key)} step{'' if key == 1 else 's'}"
        if column == "k":
            return f"k = {key:g}"
        if column == "unmask_temp" and is_narrow:
            return f"t = {key:g}"
        title = in_prose(column) if column.endswith("_temp") else column_title(column, self.names)
        return f"{capitalised(title)} {cell_text(column, key)}"

    def title(self, column: str) -> str:
        if column in _TITLES and column not in self.names:
            return _TITLES[column]
        return heading_of(column, self.names).replace(" ↑", "↑").replace(" ↓", "↓")


def pivoted(rows: Sequence[Row], shape: Shape, words: Words) -> tuple[Sheet, float]:
    """The sheet, and the share of its places that have a row."""
    down = [*shape.sections, *shape.rows]
    keyed = [(_keys(row, down, words), _keys(row, shape.across, words), row) for row in rows]
    groups = _in_order((group for _, group, _ in keyed if None not in group), words) or [()]
    found, seen = defaultdict[tuple[Any, ...], dict[tuple[Any, ...], Row]](dict), Counter[tuple[Any, ...]]()
    for line, own, row in keyed:
        # Rows that no key tells apart get a line each. One without a key, as the human one is, fills every group.
        seen[line, own] += 1
        for group in groups:
            if all(key in (None, other) for key, other in zip(own, group, strict=False)):
                found[*line, seen[line, own]][group] = row
    lines = _in_order(found, words)
    columns = [*_row_names(lines, shape, words)]
    for name in shape.beside:
        entries = [Entry(_range(name, found[line].values(), words)) for line in lines]
        columns.append(Column((words.title(name),), entries, name in TEXT_COLUMNS))
    for group in groups:
        columns += _group(group, [found[line].get(group) for line in lines], shape, words)
    depth = max(len(column.headings) for column in columns)
    columns = [Column(("",) * (depth - len(c.headings)) + c.headings, c.entries, c.is_text) for c in columns]
    filled = sum(map(len, found.values())) / (len(lines) * len(groups))
    return Sheet(columns, _sections(lines, shape, words)), filled


def _keys(row: Row, columns: Sequence[str], words: Words) -> tuple[Any, ...]:
    return tuple(words.key(column, row) for column in columns)


def _in_order(keys: Iterable[tuple[Any, ...]], words: Words) -> list[tuple[Any, ...]]:
    """Numbers rise, and words come as they first appear. The human reference and what has no key come last."""
    keys = list(dict.fromkeys(keys))
    first = [*(words.key("strategy", {"strategy": name}) for name in words.order), *words.levels]
    places = {key: place for place, key in enumerate(dict.fromkeys([*first, *(each for own in keys for each in own)]))}

    def rank(key: Any) -> float:
        if key is None or key == words.human:
            return float("inf")
        return places[key] if isinstance(key, str) else float(key)

    return sorted(keys, key=lambda own: list(map(rank, own)))


def _sections(lines: Sequence[tuple[Any, ...]], shape: Shape, words: Words) -> dict[int, str]:
    sections, count = {}, len(shape.sections)
    for place, line in enumerate(lines):
        before = lines[place - 1][:count] if place else (object(),) * count
        # The human reference has no temperature or budget, and stays in the section above.
        same = [key == other or (key is None and words.human in line) for key, other in zip(line, before, strict=False)]
        if not all(same):
            first, *rest = [*filter(None, map(words.label, shape.sections, line))] or ["Others"]
            common = (f"{each[0].lower()}{each[1:]}" if each.startswith(("Unmask", "Token")) else each for each in rest)
            sections[place] = ", ".join([first, *common])
    return sections


def _row_names(lines: Sequence[tuple[Any, ...]], shape: Shape, words: Words) -> Iterable[Column]:
    """A name that the line above has too is not repeated."""
    for place, name in enumerate(shape.rows, start=len(shape.sections)):
        entries = []
        for line, before in zip(lines, [(), *lines], strict=False):
            key, is_last = line[place], name == shape.rows[-1]
            if line[: place + 1] == before[: place + 1] and not is_last:
                entries.append(Entry(""))
            else:
                entries.append(Entry(ABSENT if key is None else cell_text(name, key)))
        yield Column((words.title(name),), entries, any(isinstance(line[place], str) for line in lines))


def _range(column: str, rows: Iterable[Row], words: Words) -> str:
    """What stands once for several groups, such as an adaptive strategy's passes at each temperature."""
    having = [row for row in rows if pd.notna(row.get(column))] or [{column: None}]
    ends = (words.text(column, pick(having, key=lambda row: row[column] or 0)) for pick in (min, max))
    return "–".join(dict.fromkeys(ends))


def _group(group: tuple[Any, ...], rows: Sequence[Row | None], shape: Shape, words: Words) -> Iterable[Column]:
    labels = tuple(words.label(name, key, is_narrow=True) for name, key in zip(shape.across, group, strict=False))
    values = [name for name in shape.values if any(row and pd.notna(row.get(name)) for row in rows)]
    values = values or shape.values[:1]
    for name in values:
        entries = [_entry(name, row, values, shape, words) if row else Entry(ABSENT) for row in rows]
        title = words.title(name)
        headings = (title, *labels) if len(shape.values) == 1 else (*labels, title)
        yield Column(headings, entries, name in (*TEXT_COLUMNS, "settings"))


def _entry(column: str, row: Row, values: list[str], shape: Shape, words: Words) -> Entry:
    flags, marks, symbol = [flag for flag in FLAGS if flag.is_on(row)], "", ""
    if column == _bearer("nfe", values):
        marks = "".join(flag.sign for flag in flags if not flag.qualifies) + words.notes.get(row.get("notes", ""), "")
    if column == _bearer("gap", values) and row.get("status") != UNMET:
        symbol = "" if "conclusion" in values else SYMBOLS.get(row.get("conclusion", ""), "")
        symbol += "".join(flag.sign for flag in flags if flag.qualifies)
    spread, error = "", error_column(column, row)
    if column in shape.with_spread and pd.notna(row.get(error)):
        spread = "±" + words.text(column, {**row, column: row[error]})
    elif column in shape.with_spread and pd.notna(row.get(f"{column}_low")):
        spread = f"[{words.text(column, row, '_low')}, {words.text(column, row, '_high')}]"
    return Entry(words.text(column, row), spread, marks, row.get(column + LEADS) is True, symbol)


def _bearer(preferred: str, values: list[str]) -> str:
    """The value that a sign follows."""
    numbers = [name for name in values if name not in TEXT_COLUMNS] or values
    return preferred if preferred in values else numbers[-1]


def error_column(column: str, table: Any) -> str:
    """A test's gap has its error in `se`."""
    return "se" if column == "gap" and "gap_se" not in table else f"{column}_se"
