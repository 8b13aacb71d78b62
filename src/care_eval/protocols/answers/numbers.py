"""The number that a worked answer ends on, in plain text, Markdown or LaTeX."""

import re
from decimal import Decimal

_REWRITES = (
    (r"(?<=\d)(?:\{,\}|,\\!|,?\\[,; ]|[\u00a0\u2009\u202f])[ ]?(?=\d{3}(?!\d))", ","),
    (r"(?<=\d)\{\.\}", "."),
    (r"\\(?=[$%])|\\!", ""),
    (r"\\[dt]?frac\{(-?[\d.,]+)\}\{([\d.,]+)\}", r"\1/\2"),
    # The power of a unit, and the label of a step, are no results.
    (r"(?<=[A-Za-z}])\^\{?[23]\}?", ""),
    (r"(?im)^([#* ]*)step \d+", r"\1step"),
)
# A hyphen after a digit or a letter is no sign, and a comma belongs to a number only before three digits.
_DIGITS = r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+"
_NUMBER = re.compile(
    rf"(?:(?<![\w)])(?P<sign>[-−])[$€£]?)?(?P<over>(?>{_DIGITS}))(?:/(?P<under>(?>{_DIGITS})))?", re.ASCII
)
_DRESS = r"(?:[\s*$€£:<]|\\[(\[]|\\(?:boxed|text|textbf|mathbf)\{)*"
_NO_SUM = r"(?![ ]*(?:[+×÷=/]|[-*x][ ]*\$?\d|\\(?:times|cdot|div)))"
_MARKED = rf"(?<!#)####{_DRESS}(?i:(?:the |final )*answer(?: is)?{_DRESS})?{_NUMBER.pattern}"
_ALONE = re.compile(rf"{_MARKED}(?:[ \t\r*$%.}}>]|\\[)\]])*$", re.ASCII | re.MULTILINE)
# With more text below it, "#### 2 apples" or "#### 1. Add" is a heading.
_WITH_WORDS = re.compile(rf"{_MARKED}{_NO_SUM}.*(?:\n\D*)?\Z", re.ASCII)
_STATED = re.compile(rf"(?i:\banswer is|\bfinal answer){_DRESS}{_NUMBER.pattern}{_NO_SUM}", re.ASCII)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*+)(?:\}|\Z)")


def final_number(text: str) -> Decimal | None:
    """The first of: a number alone after `####`, the last box, a stated answer, and the last number."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    boxed = (_NUMBER.search(box.rpartition("=")[2]) for box in _BOX.findall(text))
    kinds = ([_ALONE.search(text)], boxed, [_WITH_WORDS.search(text)], _STATED.finditer(text), _NUMBER.finditer(text))
    for kind in kinds:
        if found := list(filter(None, kind)):
            return _value(found[-1])
    return None


def _value(number: re.Match[str]) -> Decimal | None:
    over, under = (Decimal((number[part] or "1").replace(",", "")) for part in ("over", "under"))
    if not under:
        return None
    value = over / under if number["under"] else over
    return value.copy_negate() if number["sign"] else value
