"""The protocol's English filter."""

import re

from care_eval.records.boundaries import BOUNDARY

MIN_ASCII_PERCENT = 85
MAX_CJK_PERCENT = 2

# Hangul, CJK radicals, punctuation, kana and ideographs, and their compatibility and full-width forms.
_CJK = re.compile(
    "[\u1100-\u11ff\u2e80-\u9fff\ua960-\ua97f\uac00-\ud7ff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U000323af]"
)


def is_empty(text: str) -> bool:
    return not text.strip()


def is_english(text: str) -> bool:
    """At least 85% ASCII and at most 2% CJK characters. An empty text is rejected."""
    if is_empty(text):
        return False
    text = text.replace(BOUNDARY, "")
    mostly_ascii = 100 * len(text.encode("ascii", errors="ignore")) >= MIN_ASCII_PERCENT * len(text)
    return mostly_ascii and 100 * len(_CJK.findall(text)) <= MAX_CJK_PERCENT * len(text)
