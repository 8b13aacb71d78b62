"""A table's columns and headings as LaTeX, at a given width."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from care_eval.report.latex import FONT_POINTS, breakable, escaped, points, widest_word
from care_eval.report.tables import EMPTY

POINTS_AN_INCH = 72.27
# The space on each side of a column, in points.
_LEAST_GAP, _EASY_GAP, _MOST_GAP = 2, 3, 5
# Text wraps sooner than a table changes its shape, but not into a narrower column than this.
_NARROWEST_TEXT, _LONG_NAME = 62, 110
ABSENT = "–"
_SMALL_POINTS = 6
# Unlike \textbf it is no wider than the plain digits, so a column stays aligned.
_BOLD = r"{{\fontseries{{b}}\selectfont {}}}"
_NUMBER = re.compile(r"(<?-?\d+)(\.\d+)?")


class Entry(NamedTuple):
    text: str
    #: A standard error or an interval, which is set smaller.
    spread: str = ""
    #: Signs that are raised after it.
    marks: str = ""
    bold: bool = False
    #: It stands at the column's right edge.
    symbol: str = ""


@dataclass(frozen=True)
class Column:
    #: From the top down. Neighbours with the same first ones stand under one heading.
    headings: tuple[str, ...]
    entries: Sequence[Entry]
    is_text: bool

    @cached_property
    def natural(self) -> float:
        """Its width if no entry wraps."""
        if self.is_text:
            widest = max(points(entry.text + entry.marks + entry.symbol) for entry in self.entries)
        else:
            heads = (points(_parts(entry)[0].replace("-", "+")) for entry in self.entries)
            widest = max(heads) + max(map(_tail_points, self.entries)) + self.symbol_points
        return max(widest, *(points(word.strip()) for word in _words(self.headings[-1])))

    @cached_property
    def symbol_points(self) -> float:
        return max(points(f" {entry.symbol}") if entry.symbol else 0 for entry in self.entries)

    @cached_property
    def least(self) -> float:
        if not self.is_text:
            return self.natural
        words = (widest_word(text) for text in (self.headings[-1], *(entry.text for entry in self.entries)))
        return min(self.natural, max(_NARROWEST_TEXT, *words))


@dataclass(frozen=True)
class Sheet:
    columns: Sequence[Column]
    #: By the row that it opens, each section's heading.
    sections: dict[int, str]

    @property
    def least_inches(self) -> float:
        return (sum(self._least_widths) + 2 * _LEAST_GAP * (len(self.columns) - 1)) / POINTS_AN_INCH

    @property
    def easy_inches(self) -> float:
        """The width at which no usual name wraps, and the columns stand well apart."""
        widths = zip(self._least_widths, self.columns, strict=True)
        text = sum(max(least, min(column.natural, _LONG_NAME)) for least, column in widths)
        return (text + 2 * _EASY_GAP * (len(self.columns) - 1)) / POINTS_AN_INCH

    @cached_property
    def _least_widths(self) -> list[float]:
        """A heading's widest word can widen the last column under it."""
        widths = [column.least for column in self.columns]
        for level in reversed(range(self.depth - 1)):
            for heading, places in self.spans(level):
                widths[places[-1]] += max(0, widest_word(heading) - sum(widths[place] for place in places))
        return widths

    @property
    def depth(self) -> int:
        return len(self.columns[0].headings)

    def spans(self, level: int) -> Iterator[tuple[str, list[int]]]:
        """The headings of one level, each with the places of its columns."""
        for headings, places in groupby(range(len(self.columns)), lambda n: self.columns[n].headings[: level + 1]):
            yield headings[-1], list(places)

    def widths(self, inches: float) -> tuple[list[float], float]:
        """Each column's width, and the gap. What is spare goes to the gaps and to the text that lacks the least."""
        widths, spare = list(self._least_widths), max(0, inches - self.least_inches) * POINTS_AN_INCH
        for_gaps = min(spare / 3, 2 * (_EASY_GAP - _LEAST_GAP) * len(widths))
        spare -= for_gaps
        lacks = {place: column.natural - widths[place] for place, column in enumerate(self.columns)}
        for served, place in enumerate(sorted(lacks, key=lacks.__getitem__)):
            given = max(0, min(lacks[place], spare / (len(lacks) - served)))
            widths[place], spare = widths[place] + given, spare - given
        return widths, min(_MOST_GAP, _LEAST_GAP + (for_gaps + spare) / (2 * len(widths)))

    def lines(self, inches: float) -> int:
        wrapped = [
            [math.ceil(1.2 * points(entry.text) / width) for entry in column.entries]
            for column, width in zip(self.columns, self.widths(inches)[0], strict=True)
            if width < column.natural
        ]
        heights = zip([1] * len(self.columns[0].entries), *wrapped, strict=True)
        return sum(map(max, heights)) + math.ceil(1.5 * len(self.sections)) + self.depth + 1


def as_tabular(
    sheets: Sequence[Sheet], inches: float, warning: str = "", footnotes: Sequence[str] = (), is_long: bool = False
) -> str:
    """It has no caption. One that `is_long` is a longtable, which stands outside a float."""
    blocks = [paragraph(text) for text in (warning, "" if sheets else EMPTY) if text]
    blocks += [*(_tabular(sheet, inches, is_long) for sheet in sheets), *map(paragraph, footnotes)]
    packages = "array,booktabs,longtable" if is_long else "array,booktabs"
    size = rf"\fontsize{{{FONT_POINTS}}}{{{1.2 * FONT_POINTS:g}}}\selectfont\hyphenpenalty=10000"
    return "\n".join([rf"% Needs \usepackage{{{packages}}}", rf"\begingroup{size}", *blocks, r"\endgroup", ""])


def paragraph(text: str) -> str:
    return rf"\par\smallskip{{\raggedright\interlinepenalty=10000 \noindent {breakable(text)}\par}}"


def _tabular(sheet: Sheet, inches: float, is_long: bool) -> str:
    widths, gap = sheet.widths(inches)
    kinds = "".join(_kind(column, width) for column, width in zip(sheet.columns, widths, strict=True))
    whole, body = sum(widths) + 2 * gap * (len(widths) - 1), []
    cells = (_cells(column, "@{}" if column is sheet.columns[-1] else "") for column in sheet.columns)
    for place, row in enumerate(zip(*cells, strict=True)):
        if heading := sheet.sections.get(place):
            kind = "l" if points(heading) < whole else _wrapping(whole)
            rule = r"\midrule" if place else ""
            body.append(
                rf"{rule}\multicolumn{{{len(widths)}}}{{@{{}}{kind}@{{}}}}{{\itshape {breakable(heading)}}} \\*"
            )
        body.append(" & ".join(row) + r" \\")
    top = [r"\toprule", *_headings(sheet, widths, gap), r"\midrule"]
    if is_long:
        lines = [rf"\begin{{longtable}}{{@{{}}{kinds}@{{}}}}", *top, r"\endhead\bottomrule\endfoot", *body]
        lines.append(r"\end{longtable}")
    else:
        lines = [rf"\par\smallskip{{\centering\begin{{tabular}}{{@{{}}{kinds}@{{}}}}", *top, *body]
        lines += [r"\bottomrule", r"\end{tabular}\par}"]
    return "\n".join([rf"\setlength{{\tabcolsep}}{{{math.floor(10 * gap) / 10:g}pt}}", *lines])


def _kind(column: Column, width: float) -> str:
    if width < column.natural:
        return _wrapping(width)
    return "l" if column.is_text else "r"


def _wrapping(width: float) -> str:
    return rf">{{\raggedright\arraybackslash}}p{{{math.floor(width)}pt}}"


def _headings(sheet: Sheet, widths: list[float], gap: float) -> Iterator[str]:
    last = len(widths) - 1
    for level in range(sheet.depth - 1):
        cells, rules = [], []
        for heading, places in sheet.spans(level):
            width = sum(widths[place] for place in places) + 2 * gap * (len(places) - 1)
            edge = "@{}" if places[-1] == last else ""
            cells.append(rf"\multicolumn{{{len(places)}}}{{c{edge}}}{{{_stacked(heading, width, 'c')}}}")
            if heading:
                rules.append(rf"\cmidrule({'l' if edge else 'lr'}){{{places[0] + 1}-{places[-1] + 1}}}")
        yield " & ".join(cells).replace("{c}{}", "{@{}c}{}", 1) + r" \\" + "".join(rules)
    cells = []
    for place, (column, width) in enumerate(zip(sheet.columns, widths, strict=True)):
        heading = _stacked(column.headings[-1], width, "l" if column.is_text else "c")
        has_spread = any(entry.spread or entry.symbol for entry in column.entries)
        cells.append(rf"\multicolumn{{1}}{{c{'@{}' if place == last else ''}}}{{{heading}}}" if has_spread else heading)
    yield " & ".join(cells) + r" \\"


def _words(heading: str) -> list[str]:
    """An equation stays whole."""
    return re.split(r"(?<=[^=] )(?!=)", heading)


def _stacked(heading: str, width: float, side: str) -> str:
    """The heading in as few lines as the width allows."""
    lines: list[str] = []
    for word in _words(heading):
        if lines and points((lines[-1] + word).strip()) <= width:
            lines[-1] += word
        else:
            lines.append(word)
    if any(points(line.strip()) > width + 1 for line in lines):
        return rf"\parbox[b]{{{math.floor(width)}pt}}{{\raggedright {breakable(heading)}}}"
    stacked = r"\\".join(map(escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}" if lines[1:] else stacked


def _cells(column: Column, edge: str) -> Iterator[str]:
    """Numbers are padded on the right, so that their decimal points stand above each other."""
    if column.is_text:
        yield from (breakable(entry.text) + _raised(entry.marks) + escaped(entry.symbol) for entry in column.entries)
        return
    longest = _tail(max(column.entries, key=_tail_points)._replace(bold=False))
    widest = max(map(_tail_points, column.entries))
    for entry in column.entries:
        head = _weighted(entry, re.sub(r"^-(?=\d)", "$-$", escaped(_parts(entry)[0])))
        symbol = (
            rf"\makebox[{column.symbol_points:.0f}pt][l]{{\ {escaped(entry.symbol)}}}" if column.symbol_points else ""
        )
        if entry == Entry(ABSENT) and (widest or symbol):
            yield rf"\multicolumn{{1}}{{c{edge}}}{{{head}}}"
        elif _tail_points(entry) < widest:
            yield rf"{head}\rlap{{{_tail(entry)}}}\hphantom{{{longest}}}{symbol}"
        else:
            yield head + _tail(entry) + symbol


def _parts(entry: Entry) -> tuple[str, str]:
    """Its text before the decimal point, and from there on."""
    number = _NUMBER.fullmatch(entry.text)
    return (number[1], number[2] or "") if number else (entry.text, "")


def _tail(entry: Entry) -> str:
    small = rf"{{\fontsize{{{_SMALL_POINTS}}}{{0}}\selectfont\,{escaped(entry.spread)}}}" if entry.spread else ""
    return _weighted(entry, _parts(entry)[1]) + small + _raised(entry.marks)


def _tail_points(entry: Entry) -> float:
    # Computer Modern's smaller sizes are wider for their height.
    small = points(f" {entry.spread}" if entry.spread else "") + points(entry.marks)
    return points(_parts(entry)[1]) + 1.15 * small * _SMALL_POINTS / FONT_POINTS


def _weighted(entry: Entry, text: str) -> str:
    return _BOLD.format(text) if entry.bold and text else text


def _raised(marks: str) -> str:
    return rf"\textsuperscript{{{escaped(marks)}}}" if marks else ""
