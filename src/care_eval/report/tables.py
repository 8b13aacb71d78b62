"""Tables for people: Markdown, booktabs LaTeX and plain text. Parquet holds every column, unrounded."""

import html
import json
import re
from typing import Any

import pandas as pd

from care_eval.report.latex import EMPTY, as_tabular, paragraph, table_caption
from care_eval.report.sections import Section
from care_eval.report.tex import one_line

# Also after whatever a spreadsheet may be set to split at, since quotes protect only against the comma.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\n]))(?=[\s"]*[=+\-@＝＋－＠])""")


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
    blocks = [_markdown(text) for text in (caption, "" if sections else EMPTY) if text]
    for section in sections:
        blocks += [f"**{_markdown(section.title)}**"] * bool(section.title) + [section.layout("pipe", _markdown)]
        blocks += map(_markdown, section.footnotes)
    return "\n\n".join(blocks) + "\n"


def as_latex(sections: list[Section], caption: str = "") -> str:
    """With the caption as a paragraph above, for a file that stands alone."""
    needs, _, body = as_tabular(sections).partition("\n")
    return f"{needs}\n{paragraph(table_caption(sections, caption))}\n{body}"


def as_html(sections: list[Section]) -> str:
    parts = ([f"<h3>{html.escape(each.title)}</h3>", each.layout("html", str)] for each in sections)
    notes = ([f"<p>{html.escape(note)}</p>" for note in each.footnotes] for each in sections)
    return "\n".join(line for part, own in zip(parts, notes, strict=True) for line in part + own)


def _markdown(text: str) -> str:
    # An underscore between letters is plain text already.
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"\\{found[0]}", one_line(text))
