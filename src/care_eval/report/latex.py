"""Tables in LaTeX that fit their page: text wraps, wide tables come in parts, and long ones break over pages."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import wrap

from care_eval.report.look import Names, column_title, heading_of, in_prose, value_name
from care_eval.report.tables import EMPTY, Best, Subtable
from care_eval.report.wording import TEXT_COLUMNS, one_line
from care_eval.study.exhibits import PAGE_INCHES

_POINTS_AN_INCH, _GAP = 72.27, 3
# Unlike \textbf it is no wider than the plain digits, so a column stays aligned.
_BOLD = r"{{\fontseries{{b}}\selectfont {}}}"
_BOLD_MEANS = (
    "Bold marks a row that is better than another at equal compute and temperature, by all metrics together, and worse "
    "than no other, in each metric in which no test finds one ahead of it."
)
_MOST_LINES, _HEADING_CHARACTERS = 36, 9
#: Said once in the caption if all rows agree.
_OFTEN_EQUAL = ("metric", "unmask_temp", "budget", "level", "seed", "grid", "device", "batch_size", "unit", "source")
_NUMBER = re.compile(r"(<?-?\d+)(\.\d+)?(.*)")


@dataclass
class _Column:
    heading: list[str]
    cells: list[str]
    is_text: bool
    #: The width that it needs without wrapping. `_fitted` may narrow a column of text.
    natural: float
    names_rows: bool = False
    width: float = 0

    @property
    def least(self) -> float:
        widest_word = max(map(points, self.heading), default=0)
        return min(self.natural, max(LONGEST_RUN + _GAP, widest_word)) if self.is_text else self.natural


def as_tabular(
    subtables: Sequence[Subtable], inches: float = PAGE_INCHES, names: Names | None = None, warning: str = ""
) -> str:
    """It has no caption. At less than a page's width it is never a longtable, which two columns do not allow."""
    blocks = [_paragraph(text) for text in (warning, "" if subtables else EMPTY) if text]
    for subtable in subtables:
        if len(subtables) > 1:
            blocks.append(_paragraph(_about(subtable, names)) + r"\nopagebreak")
        for part in _parts(_columns(subtable, names), inches * _POINTS_AN_INCH):
            blocks.append(_tabular(part, may_break=inches >= PAGE_INCHES))
        blocks += (_paragraph(in_prose(note)) for note in subtable.footnotes)
    body = "\n".join(blocks)
    packages = "array,booktabs,longtable" if r"\begin{longtable}" in body else "array,booktabs"
    size = rf"\fontsize{{{FONT_POINTS}}}{{{1.2 * FONT_POINTS:g}}}\selectfont\setlength{{\tabcolsep}}{{{_GAP}pt}}"
    return f"% Needs \\usepackage{{{packages}}}\n\\begingroup{size}\n{body}\n\\endgroup\n"


def as_latex(subtables: list[Subtable], caption: str = "") -> str:
    """The table with its caption as a paragraph above, for a file that stands alone."""
    needs, _, body = as_tabular(subtables).partition("\n")
    return f"{needs}\n{_paragraph(table_caption(subtables, caption))}\n{body}"


def table_caption(subtables: Sequence[Subtable], legend: str, names: Names | None = None) -> str:
    """As plain text: the legend, what bold means, and the setting if there is only one."""
    sentences = [in_prose(legend)]
    if any(isinstance(cell, Best) for subtable in subtables for row in subtable.rows for cell in row):
        sentences.append(_BOLD_MEANS)
    if len(subtables) == 1:
        sentences.append(_about(subtables[0], names))
    return " ".join(filter(None, sentences))


def as_caption(text: str, label: str) -> str:
    """It is to be input within a float. The short form keeps the text out of the list of tables."""
    return f"\\caption[{escaped(label.partition(':')[2])}]{{{breakable(text)}}}\\label{{{label}}}\n"


def _paragraph(text: str) -> str:
    return rf"\par\smallskip{{\raggedright\interlinepenalty=10000 \noindent {breakable(text)}\par}}"


def _constant(subtable: Subtable) -> dict[str, str]:
    values = {name: {row[n] for row in subtable.rows} - {"-"} for n, name in enumerate(subtable.columns)}
    return {name: own.pop() for name, own in values.items() if name in _OFTEN_EQUAL and len(own) == 1}


def _about(subtable: Subtable, names: Names | None) -> str:
    title = re.sub(r"^\w+(?= by )", lambda found: column_title(found[0], names), subtable.title)
    for name, shown in (names or {}).items():
        title = title.replace(f"{name} on ", f"{shown} on ").replace(f" on {name}:", f" on {shown}:")
    shared = (
        f"{column_title(name, names)}: {value_name(name, value, names)}" for name, value in _constant(subtable).items()
    )
    return "".join(f"{in_prose(part)}. " for part in (title, *shared) if part).strip()


def _columns(subtable: Subtable, names: Names | None) -> list[_Column]:
    columns, constant = [], _constant(subtable)
    for place, name in enumerate(subtable.columns):
        if name in constant:
            continue
        texts = [row[place] for row in subtable.rows]
        title = subtable.signed(name, heading_of(name, names)).replace(" - ", " − ")
        title = title.replace(" ↑", "\0↑").replace(" ↓", "\0↓")
        lines = wrap(title, _HEADING_CHARACTERS, break_long_words=len(title) > 30)
        heading = [line.replace("\0", " ") for line in lines]
        is_text = name in TEXT_COLUMNS or any(points(text) > 3 * LONGEST_RUN for text in texts)
        if is_text:
            cells = [one_line(value_name(name, text, names)) for text in texts]
            widest = max(map(points, cells))
        else:
            cells, widest = _aligned(texts)
        columns.append(
            _Column(heading, cells, is_text, max(widest, *map(points, heading), 0), name in ("strategy", "method"))
        )
    return columns


def _aligned(texts: Sequence[str]) -> tuple[list[str], float]:
    """Numbers, padded on the right so that their decimal points stand above each other; and the column's width."""
    found = [_NUMBER.fullmatch(text) for text in texts]
    tails = ["".join(each.groups("")[1:]) if each else "" for each in found]
    longest, cells = max(tails, key=points), []
    for text, number, tail in zip(texts, found, tails, strict=True):
        head, style = number[1] if number else text, _BOLD if isinstance(text, Best) else "{}"
        head, tail = (style.format(re.sub(r"^-(?=\d)", "$-$", escaped(head))), style.format(_spaced(tail)))
        cells.append(
            rf"{head}\rlap{{{tail}}}\hphantom{{{_spaced(longest)}}}" if tail != _spaced(longest) else head + tail
        )
    heads = (number[1] if number else text for text, number in zip(texts, found, strict=True))
    # A thin space is half as wide as a full one.
    tail_points = points(longest) - points(" ") * longest.count(" ") / 2
    return cells, max(points(head.replace("-", "+")) for head in heads) + tail_points


def _spaced(tail: str) -> str:
    """`escaped` would drop its first space."""
    gap = r"\," if tail.startswith(" ") else ""
    return gap + escaped(tail).replace(" ", r"\,")


def _parts(columns: list[_Column], room: float) -> Iterator[list[_Column]]:
    """If they cannot all stand side by side, each part repeats the rows' numbers."""

    def fit(part: list[_Column], text_points: float = room / 4) -> bool:
        widths = (max(column.least, min(column.natural, text_points)) for column in part)
        return sum(widths) + 2 * _GAP * (len(part) - 1) <= room

    if fit(columns, text_points=0):
        yield _fitted(columns, room)
        return
    count = len(columns[0].cells)
    numbers = _Column(["Row"], [str(row + 1) for row in range(count)], False, max(points("Row"), points(str(count))))
    # A part is easier to read with the names of its rows, if they leave room.
    named = [column for column in columns if column.names_rows and column.least < room / 3][:1]
    part = [numbers]
    for column in columns:
        if len(part) > 1 and not fit([*part, column]):
            yield _fitted(part, room)
            part = [numbers, *(each for each in named if each is not column and fit([numbers, each, column]))]
        part.append(column)
    yield _fitted(part, room)


def _fitted(columns: list[_Column], room: float) -> list[_Column]:
    spare = room - sum(column.least for column in columns) - 2 * _GAP * (len(columns) - 1)
    # The columns that lack the least are served first.
    for left, column in zip(
        range(len(columns), 0, -1), sorted(columns, key=lambda c: c.natural - c.least), strict=True
    ):
        given = min(column.natural - column.least, max(0, spare) / left)
        column.width, spare = column.least + given, spare - given
    return columns


def _tabular(columns: list[_Column], may_break: bool) -> str:
    def kind(column: _Column) -> str:
        wrapped = rf">{{\raggedright\arraybackslash}}p{{{math.floor(column.width)}pt}}"
        return wrapped if column.width < column.natural else "l" if column.is_text else "r"

    def head(column: _Column) -> str:
        lines = r"\\".join(map(escaped, column.heading))
        return (
            rf"\begin{{tabular}}[b]{{@{{}}{'l' if column.is_text else 'r'}@{{}}}}{lines}\end{{tabular}}"
            if column.heading[1:]
            else lines
        )

    cells = [list(map(breakable, column.cells)) if column.is_text else column.cells for column in columns]
    rows = [" & ".join(row) + r" \\" for row in zip(*cells, strict=True)]
    heights = ([math.ceil(1.2 * points(cell) / c.width) for cell in c.cells] for c in columns if c.width < c.natural)
    lines = sum(map(max, zip([1] * len(rows), [1] * len(rows), *heights, strict=True)))
    kinds, top = (
        f"{{@{{}}{''.join(map(kind, columns))}@{{}}}}",
        [r"\toprule", " & ".join(map(head, columns)) + r" \\", r"\midrule"],
    )
    if may_break and lines > _MOST_LINES:
        return "\n".join(
            [rf"\begin{{longtable}}{kinds}", *top, r"\endhead\bottomrule\endfoot", *rows, r"\end{longtable}"]
        )
    return "\n".join(
        [rf"\par\smallskip{{\centering\begin{{tabular}}{kinds}", *top, *rows, r"\bottomrule", r"\end{tabular}\par}"]
    )


FONT_POINTS = 8
#: No run without a place to break is wider than this, in points.
LONGEST_RUN = 52

# pylatexenc is no substitute: it leaves | [ * as they are, and its commands for letters such as ą stop pdflatex.
_SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "`": "{`}", '"': "''"},
    **{"×": r"$\times$", "±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "→": r"$\rightarrow$"},
    **{"≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "−": "$-$", "²": "$^2$", "†": r"\dag{}", "·": r"$\cdot$"},
    **{"–": "--", "—": "---", "‘": "{`}", "’": "'", "“": "``", "”": "''"},
    **{
        letter: f"{{\\{name}}}"
        for letter, name in zip("ßøØłŁæÆœŒı", ["ss", "o", "O", "l", "L", "ae", "AE", "oe", "OE", "i"], strict=True)
    },
}
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))
# TeX has no command for the Greek letters that look like Latin ones.
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
# Widths are in ems of Computer Modern at 8 points, which is wider than Times. Each class has that of its widest.
_WIDTHS = {" ": 0.36, **dict.fromkeys("ijl.,:;!'|", 0.33), **dict.fromkeys("frst()[]-", 0.42)}
_WIDTHS |= (
    dict.fromkeys("0123456789aceogz/*↑↓", 0.54) | dict.fromkeys("bdhknpquvxy_", 0.6) | dict.fromkeys("mMW@—", 1.1)
)


def escaped(text: str) -> str:
    """A letter that pdflatex lacks is written as its code point, so that nothing is lost."""
    return "".join(map(_character, one_line(text)))


def breakable(text: str) -> str:
    """As `escaped`, with places to break within long words."""
    parts, run = [], 0.0
    words = one_line(text)
    for character, before in zip(words, f" {words}", strict=False):
        if character != " " and (
            run + points(character) > LONGEST_RUN
            or (before in "_:,=/" and not character.isdigit() and run > LONGEST_RUN / 3)
        ):
            parts.append(r"\allowbreak{}")
            run = 0
        run = 0 if character == " " else run + points(character)
        parts.append(_character(character))
    return "".join(parts)


def points(text: str) -> float:
    """Its width at FONT_POINTS, or somewhat more."""
    return FONT_POINTS * sum(_WIDTHS.get(c, 4 if _character(c).startswith("U+") else 0.88) for c in text)


def _character(character: str) -> str:
    if character in _SPECIAL or character.isascii():
        return _SPECIAL.get(character, character)
    plain = unicodedata.normalize("NFKD", character)
    base, marks = plain[0], plain[1:]
    if base.isascii() and base.isalpha() and marks and all(mark in _ACCENTS for mark in marks):
        return "".join(f"\\{_ACCENTS[mark]}{{" for mark in reversed(marks)) + base + "}" * len(marks)
    if base in _LIKE_LATIN:
        return _LIKE_LATIN[base]
    if "Α" <= base <= "ω" and (
        greek := re.fullmatch(r"GREEK (\w+) LETTER (?:FINAL )?(\w+)", unicodedata.name(base, ""))
    ):
        name = greek[2].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if greek[1] == 'CAPITAL' else name}$"
    return "".join(map(_character, plain)) if plain.isascii() else f"U+{ord(character):04X}"
