"""The one reader of numbers, in plain text, Markdown or LaTeX."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple
from unicodedata import normalize

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = "|".join(_SCALES)
_GAP = r"(?:\s|\\[,; ])*"
_TIMES = rf"{_GAP}(?:[xX×*·⋅]|\\?times|\\cdot){_GAP}"
Rewrites = tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]


def _exponent(scale: re.Match[str]) -> str:
    power = sum(_SCALES[word] for word in scale["words"].lower().split())
    return f"e{power}{scale['opening'] or ''}"


# Each of these rewrites leaves LaTeX that means the same.
SPELLINGS: Rewrites = (
    # x², x₂, ½ and "2 and a half".
    ("[⁺⁻]?[⁰¹²³⁴-⁹]+", lambda power: f"^{{{normalize('NFKC', power[0])}}}"),
    ("[₀-₉]+", lambda index: f"_{{{normalize('NFKC', index[0])}}}"),
    ("[¼-¾⅐-⅞]", lambda sign: r"\frac{{{}}}{{{}}}".format(*normalize("NFKC", sign[0]).split("\u2044"))),
    (r"(?<=\d) and a half\b", r"\\frac{1}{2}"),
    # Other minus signs and decimal points.
    (r"[−–]|(?<!\d )\b(?i:minus|negative) (?=\d)", "-"),
    (r"(?<=\d)\{\.\}", "."),
    # 10**3, 10^3 and 10^(3) become 10^{3}. Then 2 x 10^{3} and 2 thousand become 2e3.
    (r"(?<=\d)(?:\*\*(?=-?\d)|\^)(?:\{ *([-+]?\d+) *\}|\(([-+]?\d+)\)|([-+]?\d++)(?!\.\d))", r"^{\1\2\3}"),
    (rf"(?<![\w.^/])(\d+(?:\.\d+)?){_TIMES}10\^\{{([-+]?\d+)\}}", r"\1e\2"),
    (rf"(?i)(?<=\d){_GAP}(?P<opening>\\text\{{ *)?(?P<words>(?: ?(?:{_SCALE})\b)+)", _exponent),
)
# The 6 of "5, not 6" is no result.
DENIALS: Rewrites = ((r"(?i)(?:\bnot|n['’]t) (?:\$[-\d.,/]+\$|\$?-?\d[\d.,/]*+(?![\w\\^]))", "not"),)
_TO_PLAIN_TEXT: Rewrites = (
    # Thousands may be set off by LaTeX's commas, or by any space.
    (r"(?<=\d)(?<!\d{4})(?:\{,\}|,\\!|,?\\[,; ]|[ \u00a0\u2009\u202f]) ?(?=\d{3}(?![\d/]))", ","),
    # \$ and \% lose their backslash, and 2\frac{1}{2} becomes 2 1/2.
    (r"\\(?=[$%])|\\!", ""),
    (r"(?<=\d)(?:\\[,; ]| )*(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac *(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))", r"\1\2/\3\4"),
    # The power of a unit, the 2 of CO2 and the label of a step are no results.
    (r"(?<=[A-Za-z}])\^(?:\{-?[1-3]\}|-?[1-3](?!\d))", ""),
    (r"(?<=[A-Z])(?<!\dE)_?(?:\{\d\}|\d(?![.,]?\d))", ""),
    (r"(?im)^([#* ]*)step \d+", r"\1step"),
)

# A comma belongs to a number only before three digits.
_DECIMAL = r"(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)"
_E_POWER, _POWER = r"[eE][-+]?\d{1,3}(?!\d)", r"\^\{[-+]?\d{1,3}\}"
_DIGITS = rf"(?>{_DECIMAL}(?:{_E_POWER})?(?:{_POWER})?)"
_NUMBER = re.compile(
    r"(?>(?:(?<![\w)])(?P<sign>-)[$€£]?)?"  # A hyphen after a digit or a letter is no sign.
    r"(?:(?P<whole>\d+) (?=\d+/\d))?"  # The 2 of 2 1/2.
    rf"(?P<over>{_DIGITS})(?: ?/ ?(?P<under>{_DIGITS}))?"
    r"(?P<percent> ?(?:%|percent\b))?)",
    re.ASCII,
)
# Beside these a number is a part of an expression or of a hedge, and not its value.
_OPERATOR_BEFORE = re.compile(r"(?:\\sqrt|√|sqrt|\^|\\[dt]?frac|\}\{|(?:pi|π) ?/|\d or )[ {(-]*\Z")
_OPERATOR_AFTER = re.compile(rf"(?:{_TIMES}| ?/? ?)(?:\\?(?:sqrt|pi\b)|[√π]|\\[dt]?frac)|\^(?!\{{?\\circ)")

# The markup that may open a result, and that which may close it.
_DRESS = r"(?:[\s*$€£:<]|\\[(\[]|\\(?:boxed|text|textbf|mathbf)\{)*"
_CLOSING_DRESS = r"(?:[ \t\r*$%.}>]|\\[)\]])*"
# A number before an operator begins a sum, and is no result.
_NO_SUM = r"(?![ ]*(?:[+×÷=/]|[-*x][ ]*\$?\d|\\(?:times|cdot|div)))"
# "#### 5" or "#### The answer is 5".
_MARKED = rf"(?<!#)####{_DRESS}(?i:(?:the |final )*answer(?: is)?{_DRESS})?{_NUMBER.pattern}"
_ALONE = re.compile(rf"{_MARKED}{_CLOSING_DRESS}$", re.ASCII | re.MULTILINE)
# With more text below it, "#### 2 apples" or "#### 1. Add" is a heading.
_WITH_WORDS = re.compile(rf"{_MARKED}{_NO_SUM}.*(?:\n\D*)?\Z", re.ASCII)
# "Answer:" may also open the working, so it counts only before a number that stands by itself.
_LABEL = rf"\banswer\**:(?={_DRESS}-?[\d.,/]+[%*$]*(?: \(|\.?$))"
_STATED = re.compile(rf"(?im:\banswer is|\bfinal answer|{_LABEL}){_DRESS}{_NUMBER.pattern}{_NO_SUM}", re.ASCII)

# A box holds braces two deep, and the canvas may end before it closes.
_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"
BOX = re.compile(rf"\\(?:boxed|fbox)\s*\{{((?:[^{{}}]|{_BRACED})*+)(?:\}}|\Z)")


class Number(NamedTuple):
    value: Decimal
    is_percent: bool = False

    def equals(self, right: "Number") -> bool:
        """25% is 25, and 0.25 too. But 100% is not 1, or "100% sure" would answer a count."""
        percent, plain = (self, right) if self.is_percent else (right, self)
        is_share = percent.is_percent and not plain.is_percent and plain.value != plain.value.to_integral_value()
        return self.value == right.value or (is_share and percent.value == plain.value * 100)


def rewritten(text: str, rewrites: Rewrites) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text


def only_number(text: str) -> Number | None:
    """None unless the text is one number and nothing else."""
    found = _NUMBER.fullmatch(rewritten(text, SPELLINGS + _TO_PLAIN_TEXT).strip("$ "))
    return _read(found) if found else None


def final_number(text: str) -> Number | None:
    """The first of: a number alone after `####`, the last box, a stated answer, and the last number."""
    text = rewritten(text, SPELLINGS + _TO_PLAIN_TEXT + DENIALS)
    if found := _ALONE.search(text):
        return _read(found)
    for box in reversed(BOX.findall(text)):
        result = re.split(r"=|\\approx", box)[-1]
        if numbers := list(_NUMBER.finditer(result)):
            return _read(numbers[0]) if len(numbers) == 1 else None
    for pattern in (_WITH_WORDS, _STATED, _NUMBER):
        if candidates := list(pattern.finditer(text)):
            return _read(candidates[-1])
    return None


def _read(number: re.Match[str]) -> Number | None:
    text, start, end = number.string, number.start("over"), max(number.end("over"), number.end("under"))
    if _OPERATOR_BEFORE.search(text, 0, start) or _OPERATOR_AFTER.match(text, end):
        return None
    try:
        value = _term(number["over"])
        if number["under"]:
            under = _term(number["under"])
            value = (Decimal(number["whole"] or 0) * under + value) / under
    except ArithmeticError:
        return None
    return Number(value.copy_negate() if number["sign"] else value, bool(number["percent"]))


def _term(digits: str) -> Decimal:
    base, _, power = digits.replace(",", "").rstrip("}").partition("^{")
    return Decimal(base) ** int(power) if power else Decimal(base)
