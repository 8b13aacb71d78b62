"""What is wrong with a figure, as a reader of its PDF sees it."""

import io
import re
from itertools import combinations
from pathlib import Path

import pypdfium2

from care_eval.report.pages import write_pdf

CODE_NAME = re.compile(r"\w+_\w+|\w+=\S+|\b(?:nfe|ppl|mauve|flops|markov|sotu|tau|gsm8k|none)\b")
_SMALLEST_POINTS = 6


def faults(figure):
    """Further pages, code names, and text that is cut off, too small or runs into other text. Takes a file too."""
    if not isinstance(figure, Path):
        write_pdf(written := io.BytesIO(), figure)
    document = pypdfium2.PdfDocument(figure if isinstance(figure, Path) else written.getvalue())
    page = document[0]
    text, (width, height) = page.get_textpage(), page.get_size()
    found = ["several pages"] if len(document) > 1 else []
    found += CODE_NAME.findall(f"{text.get_text_range()} {document.get_metadata_value('Subject')}")
    boxes = []
    for place in range(text.count_chars()):
        if (letter := text.get_text_range(place, 1)).strip():
            left, bottom, right, top = text.get_charbox(place)
            around = text.get_text_range(max(0, place - 4), min(9, text.count_chars() - place))
            boxes.append((left, bottom, right, top, around))
            if min(left, bottom, width - right, height - top) < 0:
                found.append(f"{letter!r} of {around!r} is cut off")
            if pypdfium2.raw.FPDFText_GetFontSize(text, place) < _SMALLEST_POINTS:
                found.append(f"{letter!r} of {around!r} is too small")
    # Kerning lets the boxes of neighbouring letters overlap a little, and those of a ligature are one.
    for a, b in combinations(boxes, 2):
        if a[:4] != b[:4] and min(a[2], b[2]) - max(a[0], b[0]) > 1.5 and min(a[3], b[3]) - max(a[1], b[1]) > 1.5:
            found.append(f"{a[4]!r} runs into {b[4]!r}")
    return found
