"""Whether two mathematical answers are equal. math-verify parses and compares them."""

import re
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from care_eval.protocols.answers.numbers import BOX, DENIALS, SPELLINGS, Rewrites, only_number, rewritten

#: An expression, if it could be read, and then its text. It is empty where none was found.
Parsed = list[Any]
_SECONDS = 5
_DIGITS = 14
_DELIMITED = re.compile(
    r"(\$\$.+?\$\$|(?<!\\)\$[^$\n]+(?<!\\)\$"  # $$x$$ or $x$
    r"|(?<!\\)\\\[.+?\\\]|(?<!\\)\\\(.+?\\\))",  # \[x\] or \(x\)
    re.DOTALL,
)
_BOXED = re.compile(r"\\(?:boxed|fbox)")
# Letters are a word unless they touch a formula's signs, as in 2ab or \sqrt{xy}.
_WORD = (
    r"(?<![^\s(*\"])(?<![+=] )"  # It follows a space, but no + or =.
    r"(?!(?:or|and|sin|cos|tan|log|ln)\b)"  # These belong in formulas.
    r"(?:[A-Za-z][A-Za-z']+|[aI](?= [a-z]{2}))"  # Of single letters, only "a" and "I" before a word count.
    r"(?=[,.:;!?)*\"]*(?:\s|$))"
)
# What parts two formulas: words, tags and full stops, unless they stand in braces, as in \text{ or so}.
_PARTING = rf"{_WORD}(?! *[-+=] )|</?[a-z][a-z]+>|\n|[.,:]\s*$|\.\s"
_PROSE = re.compile(rf"((?:{_PARTING})(?![^{{}}]*\}})[\s,.:;!?]*)")
# What tells a formula from a plain number, which math-verify finds by itself.
_FORMULA = re.compile(
    r"[\\^_=+<>%]"
    r"|[\d)][a-z(]|[a-z] ?[-/] ?\w|\d ?- ?[a-z]"  # 2x, x/2 or 2 - x
    r"|[(\[].*,"  # a point or an interval
    r"|\d (?:or |\d+/)"  # 2 or 3, and 2 1/2
    r"|\d,(?: -?\d|-\d|\d\d?\b)"  # a list, and not thousands
)
_E_NOTATION = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d{1,3})(?![\d.]\d)")
_UNIT = re.compile(
    r"(?<=[\d}])(?:\\[,; ]|[ ~])*"  # It follows the value and any spaces.
    r"(?:\\(?:text|mbox)\{([^{}\d]*)\}| (m|g|s|[A-Za-z]{2,}))"  # \text{ cm}, or cm
    r"(?:\^\{?([23])\}?)?$"  # It may be squared or cubed.
)
# These are units even where they touch their number, as in 5kg, or stand in prose. 2mg and 4t are products.
_USUAL_UNITS = r"k?m/[sh]|[kcmn]m|kg|m[lL]|lbs?|ft|mph|(?:kilo|centi|milli)?(?:meter|gram|liter)s?|hours?|minutes?"
_COMMAND = r"\\text\{[^{}]*\}|\\[A-Za-z]+"
# The 8 of 52_8.
_BASE = re.compile(r"\d_\{?(\d+)")
# Other letters, such as xy or mgh, are a product, and may come in any order.
_IS_WORD = re.compile(r"no|(?=.*[aeiou])[a-z ]{3,}")

_TO_LATEX: Rewrites = (
    *SPELLINGS,
    # Signs of plain text become LaTeX's commands.
    (r"√ ?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+(?:\.\d+)?|\w))", r"\\sqrt{\1\2\3}"),
    (r"π|(?<![\\A-Za-z])pi\b", r"\\pi "),
    (r"(?<=[\w)])\*\*(?=[\w(])", "^"),
    ("∞", r"\\infty "),
    ("°", r"^\\circ "),
    # A box gets its lost backslash, and tags and headings part formulas as a line break does.
    (r"(?<![\\\w])(?=boxed\{)", r"\\"),
    (r"</?[a-z][a-z]+>|#{2,}", "\n"),
    # A unit is spelt one way, and stands by itself in \text.
    (r"(met|lit)re(?=s?\b)", r"\1er"),
    (r"\\text\{ *(\d[\d.]*) ([A-Za-z/ ]+)\}", r"\1\\text{ \2}"),
    (rf"(?<=\d) ?({_USUAL_UNITS})\b", r"\\text{ \1}"),
    # Bold print goes. So does the .0 of 5.0, which would be compared to six places only.
    (r"\*\*|(?<=\d)\.0+(?![\de])", ""),
)


class Verdict(NamedTuple):
    is_right: bool
    is_given: bool
    #: Whether it is wrong only as far as can be told: the parser or the comparison failed or ran out of time.
    is_unparsed: bool = False


def verdict_marks(verdicts: Sequence[Verdict]) -> dict[str, list[float]]:
    return {
        "score": [float(each.is_right) for each in verdicts],
        "unanswered": [float(not each.is_given) for each in verdicts],
        "unparsed": [float(each.is_unparsed) for each in verdicts],
    }


def mend_parser_if_used() -> None:
    """Its grammar for ANTLR 4.11 lacks a method that its code calls, so it would raise at every percent sign."""
    module = sys.modules.get("latex2sympy2_extended.antlr_parser")
    if module and not hasattr(module.PSParser.AtomContext, "FUNC_GAMMA"):
        module.PSParser.AtomContext.FUNC_GAMMA = lambda atom: None


def published_verdict(gold: str, answer: str) -> Verdict:
    """math-verify's own verdict."""
    golds, found = _parse(_in_digits(_delimited(gold), gold)), parse_answer(gold, answer)
    if verdict := _verify(golds, found):
        return Verdict(True, True)
    best = parse_answer(gold, answer, extraction_mode="first_match")
    return Verdict(False, bool(found), verdict is None or _has_failed(golds) or _has_failed(best))


def strict_verdict(gold: str, answer: str) -> Verdict:
    """math-verify without its leniency to small numbers, bases, units, letters' order and case, and a broken box."""
    found, gold = parse_answer_strictly(gold, answer), rewritten(gold, _TO_LATEX)
    golds = _parse_strictly(_delimited(_in_digits(gold, gold)))
    if not golds or not found:
        return Verdict(False, bool(found), not golds)
    if verdict := _is_strictly_equal(golds, found):
        return Verdict(True, True)
    return Verdict(False, True, verdict is None or _has_failed(golds) or _has_failed(found))


def parse_answer(gold: str, answer: str, **options: Any) -> Parsed:
    """`gold` says only what form is asked for. A bare formula gets dollar signs, or its last number would be read."""
    bare = answer.strip().removesuffix(".")
    if bare == gold or not (_PROSE.search(bare) or _has_failed(_parse(_delimited(bare)))):
        answer = _delimited(bare)
    return _parse(_in_digits(answer, gold), **options)


def parse_answer_strictly(gold: str, answer: str) -> Parsed:
    gold = rewritten(gold, _TO_LATEX)
    answer = _in_digits(rewritten(answer, _TO_LATEX + DENIALS), gold)
    return _parse_strictly(_corrected(answer, gold) if _BOXED.search(answer) else _formulas_delimited(answer))


def as_written(parsed: Parsed) -> str | None:
    return str(parsed[-1]) if parsed else None


def without_unit(parsed: Parsed) -> Parsed:
    return parsed and _value_and_unit(parsed, set())[0]


def spelt_one_way(parsed: Parsed) -> str | None:
    """Comparing each pair of an item's answers would take hours, so each is multiplied out and put in digits."""
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    try:
        return str(timeout(_time_limit())(_evaluated)(parsed[0])) if parsed else None
    except (Exception, TimeoutException):
        return as_written(parsed)


def _evaluated(value: Any) -> str:
    if getattr(value, "is_Equality", False) and value.lhs.is_Symbol:
        value = value.rhs
    if hasattr(value, "expand"):
        return str(value.doit().expand().evalf(_DIGITS))
    # It is a point, an interval or a set.
    return f"{type(value).__name__}{list(map(_evaluated, value.args))}"


def _delimited(formula: str) -> str:
    is_marked = _BOXED.search(formula) or _DELIMITED.search(formula)
    return formula if is_marked or not formula else f"${' '.join(formula.split())}$"


def _corrected(answer: str, gold: str) -> str:
    """The parser reads nearby boxes as one set. But if one value is asked for, a box after further words corrects."""
    pieces = BOX.split(answer)
    if len(pieces) < 5 or re.search(r",|\\pm|\b(?:or|and)\b", gold):
        return answer
    *_, between, last, _ = pieces
    return rf"\boxed{{{last}}}" if re.search(_WORD, between) else answer


def _formulas_delimited(text: str) -> str:
    """Puts dollar signs round each formula between the words, so that 7\\sqrt{7} is not taken for 7."""
    bare = text.strip().removesuffix(".")
    if bare.isalpha() or not _PROSE.search(bare):
        return _delimited(bare)
    pieces = []
    for part in _DELIMITED.split(text):
        pieces += [part] if _DELIMITED.fullmatch(part) else _PROSE.split(part)
    return "".join(f" {_delimited(each)} " if _FORMULA.search(each) else each for each in pieces)


def _in_digits(text: str, gold: str) -> str:
    """6.2e-8 is written out. But where the right answer has Euler's number, 2e-1 is a difference."""
    if re.search(r"(?<![A-Za-z])e(?![A-Za-z])", _E_NOTATION.sub("", gold)):
        return _E_NOTATION.sub(r"\1 e \2", text)
    return _E_NOTATION.sub(lambda number: format(Decimal(number[0]), "f"), text)


def _is_strictly_equal(golds: Parsed, found: Parsed) -> bool | None:
    gold, text = (re.sub(r"\\text\{([A-Za-z ]+)\}", r"\1", side[-1]).strip().lower() for side in (golds, found))
    if _IS_WORD.fullmatch(gold) and text.replace(" ", "").isalpha():
        return gold == text
    if (bases := _BASE.findall(text)) and bases != (_BASE.findall(gold) or ["10"]):
        return False
    letters = set(re.sub(_COMMAND, "", golds[-1]))
    capitals = {letter for letter in letters if letter.isupper() and letter.lower() in letters}
    golds, gold_unit = _value_and_unit(golds, capitals)
    found, unit = _value_and_unit(found, capitals)
    if not _is_same_unit(gold_unit, unit):
        return False
    right, number = only_number(golds[-1]), only_number(found[-1])
    if right and number and number.equals(right):
        return True
    # Decimals must agree in all places that either has, and in five that are not leading zeros.
    decimals = re.findall(r"(\d*)\.(0*)(\d*)", f"{golds[-1]} {found[-1]}")
    places = [len(zeros) + max(len(rest), 0 if whole.strip("0") else 5) for whole, zeros, rest in decimals]
    return _verify(golds, found, float_rounding=max([6, *places]), numeric_precision=1000)


def _value_and_unit(parsed: Parsed, capitals: set[str]) -> tuple[Parsed, str]:
    """The parser ignores case, so the `capitals` get a subscript to tell M from m."""
    value, unit = parsed[-1], ""
    if found := _UNIT.search(value):
        value, unit = value[: found.start()], "".join(found.groups("")).strip(" .").lower()
    if value.replace(" ", "").isdecimal():
        # The parser would add up numbers that stand side by side.
        value = ",".join(value.split())
    value = re.sub(rf"{_COMMAND}|[A-Z](?!_)", lambda t: f"{t[0]}_{{0}}" if t[0] in capitals else t[0], value)
    return parsed if value == parsed[-1] else _parse_strictly(f"${value}$"), unit


def _is_same_unit(one: str, other: str) -> bool:
    """Either may be left out, or be short for the other, as cm is for centimetres."""
    short, long = sorted((one, other), key=len)
    letters = "met" if short == "m" else ".*".join(map(re.escape, short))
    return short in ("", long) or (len(long) > 3 and bool(re.match(letters, long)))


def _parse(text: str, **options: Any) -> Parsed:
    from math_verify import parse

    mend_parser_if_used()
    return list(parse(text, parsing_timeout=_time_limit(), **options))


def _parse_strictly(text: str) -> Parsed:
    """By default it would drop the t of 2t as a unit, and go on to the working if the result cannot be read."""
    from math_verify import ExprExtractionConfig, LatexExtractionConfig

    latex = LatexExtractionConfig(
        normalization_config=replace(LatexExtractionConfig().normalization_config, units=False)
    )
    return _parse(text, extraction_config=[latex, ExprExtractionConfig()], extraction_mode="first_match")


def _has_failed(parsed: Parsed) -> bool:
    return bool(parsed) and isinstance(parsed[0], str)


def _verify(golds: Parsed, found: Parsed, **options: Any) -> bool | None:
    """None if the comparison fails or runs out of time, unless the texts are the same."""
    from math_verify import verify
    from math_verify.errors import TimeoutException

    try:
        return bool(verify(golds, found, timeout_seconds=_time_limit(), raise_on_error=True, **options))
    except (Exception, TimeoutException):
        return True if golds[-1] == found[-1] else None


def _time_limit() -> int | None:
    """It is kept by a signal, which only the main thread can get."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None
