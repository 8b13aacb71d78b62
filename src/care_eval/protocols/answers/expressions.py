"""Whether two mathematical answers are equal. math-verify parses and compares them."""

import re
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from care_eval.protocols.answers.numbers import SPELLINGS, Rewrites, only_number, rewritten

_SECONDS = 5
_DELIMITED = re.compile(r"(\$\$.+?\$\$|(?<!\\)\$[^$\n]+(?<!\\)\$|(?<!\\)\\\[.+?\\\]|(?<!\\)\\\(.+?\\\))", re.DOTALL)
_BOXED = re.compile(r"\\(?:boxed|fbox)")
# Letters are a word unless they touch a formula's signs, as in 2ab or \sqrt{xy}.
_WORD = (
    r"(?<![^\s(*\"])(?<![+=] )(?!(?:or|and|sin|cos|tan|log|ln)\b)"
    r"(?:[A-Za-z][A-Za-z']+|[aI](?= [a-z]{2}))(?=[,.:;!?)*\"]*(?:\s|$))"
)
# The first group passes over LaTeX's own text. The second is what parts two formulas: words, tags and full stops.
_PROSE = re.compile(
    rf"(\\(?:text|mbox)\w*\{{[^{{}}]*\}})|((?:{_WORD}(?! *[-+=] )|</?[a-z][a-z]+>|\n|[.,:]\s*$|\.\s)[\s,.:;!?]*)"
)
# What tells a formula from a plain number, which math-verify finds by itself.
_FORMULA = re.compile(
    r"[\\^_=+<>%]|[\d)][a-z(]|[a-z] ?[-/] ?\w|\d ?- ?[a-z]|[(\[].*,|\d (?:or |\d+/)|\d,(?: -?\d|-\d|\d\d?\b)"
)
_E_NOTATION = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d{1,3})(?![\d.]\d)")
_UNIT = re.compile(
    r"(?<=[\d}])(?:\\[,; ]|[ ~])*(?:\\(?:text|mbox)\{([^{}\d]*)\}| (m|g|s|[A-Za-z]{2,}))(?:\^\{?([23])\}?)?$"
)
_COMMAND = re.compile(r"\\text\{[^{}]*\}|\\[A-Za-z]+")
_BASE = re.compile(r"\d_\{?(\d+)")

_TO_LATEX: Rewrites = (
    *SPELLINGS,
    (r"√ ?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+(?:\.\d+)?|\w))", r"\\sqrt{\1\2\3}"),
    (r"π|(?<![\\A-Za-z])pi\b", r"\\pi "),
    (r"(?<=[\w)])\*\*(?=[\w(])", "^"),
    ("∞", r"\\infty "),
    ("°", r"^\\circ "),
    (r"(?<![\\\w])(?=boxed\{)", r"\\"),
    (r"</?[a-z][a-z]+>", "\n"),
    # Bold print; and 0.0, which would be compared to six places only.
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
    """math-verify's own. It takes a bare formula for its last number, so that gets dollar signs, as the gold does."""
    bare = answer.strip().removesuffix(".")
    is_bare = not any(prose for _, prose in _PROSE.findall(bare))
    if bare == gold or (is_bare and not _has_failed(_parse(_delimited(bare)))):
        answer = _delimited(bare)
    golds, found = _parse(_in_digits(_delimited(gold), gold)), _parse(answer := _in_digits(answer, gold))
    if verdict := _verify(golds, found):
        return Verdict(True, True)
    best = _parse(answer, extraction_mode="first_match")
    return Verdict(False, bool(found), verdict is None or _has_failed(golds) or _has_failed(best))


def strict_verdict(gold: str, answer: str) -> Verdict:
    """math-verify without its leniency to small numbers, bases, units, letters' order and case, and a broken box."""
    gold, answer = (_in_digits(text, gold, _TO_LATEX) for text in (gold, answer))
    golds = _parse_strictly(_delimited(gold))
    found = _parse_strictly(answer if _BOXED.search(answer) else _formulas_delimited(answer))
    if not golds or not found:
        return Verdict(False, bool(found), not golds)
    verdict = _is_strictly_equal(golds, found)
    return Verdict(bool(verdict), True, not verdict and (verdict is None or _has_failed(golds) or _has_failed(found)))


def _delimited(formula: str) -> str:
    is_marked = _BOXED.search(formula) or _DELIMITED.search(formula)
    return formula if is_marked or not formula else f"${' '.join(formula.split())}$"


def _formulas_delimited(text: str) -> str:
    """Each formula between the words, so that 7\\sqrt{7} is not taken for 7."""
    parts = _DELIMITED.split(re.sub(r"\A\s*([A-Za-z]+)\.?\s*\Z", r"$\1$", text))
    for place in range(0, len(parts), 2):
        marked = _PROSE.sub(lambda found: found[1] or f"\0{found[2]}\0", parts[place]).split("\0")
        is_alone = len(parts) == 1 and not "".join(marked[1::2]).strip(" \n.")
        marked[::2] = [f" {_delimited(run)} " if is_alone or _FORMULA.search(run) else run for run in marked[::2]]
        parts[place] = "".join(marked)
    return "".join(parts)


def _in_digits(text: str, gold: str, spellings: Rewrites = ()) -> str:
    """6.2e-8 is written out. But where the right answer has Euler's number, 2e-1 is a difference."""
    if re.search(r"(?<![A-Za-z])e(?![A-Za-z])", _E_NOTATION.sub("", gold)):
        text = _E_NOTATION.sub(r"\1 e \2", text)
    return _E_NOTATION.sub(lambda number: format(Decimal(number[0]), "f"), rewritten(text, spellings))


def _is_strictly_equal(golds: list[Any], found: list[Any]) -> bool | None:
    texts = [re.sub(r"\\text\{([A-Za-z ]+)\}", r"\1", side[-1]).strip().lower() for side in (golds, found)]
    if all(text.replace(" ", "").isalpha() for text in texts) and re.fullmatch(r"no|(?=.*[aeiou]).{3,}", texts[0]):
        return texts[0] == texts[1]
    bases = [_BASE.findall(text) for text in texts]
    letters = set(_COMMAND.sub("", golds[-1]))
    capitals = {letter for letter in letters if letter.isupper() and letter.lower() in letters}
    (golds, gold_unit), (found, unit) = (_value_and_unit(side, capitals) for side in (golds, found))
    if (all(bases) and bases[0] != bases[1]) or not _is_same_unit(gold_unit, unit):
        return False
    numbers = [only_number(side[-1]) for side in (golds, found)]
    if numbers[0] and numbers[1] and numbers[1].equals(numbers[0]):
        return True
    # Decimals must agree in all places that either has, and in five that are not leading zeros.
    decimals = re.findall(r"(\d*)\.(0*)(\d*)", f"{golds[-1]} {found[-1]}")
    places = [len(zeros) + max(len(rest), 0 if whole.strip("0") else 5) for whole, zeros, rest in decimals]
    return _verify(golds, found, float_rounding=max([6, *places]), numeric_precision=1000)


def _value_and_unit(parsed: list[Any], capitals: set[str]) -> tuple[list[Any], str]:
    """The parser ignores case, so the `capitals` get a subscript to tell M from m."""
    unit = _UNIT.search(text := parsed[-1])
    value = text[: unit.start()] if unit else text
    # The parser would add up numbers that stand side by side.
    value = ",".join(value.split()) if value.replace(" ", "").isdecimal() else value
    value = re.sub(rf"{_COMMAND.pattern}|[A-Z](?!_)", lambda t: f"{t[0]}_{{0}}" if t[0] in capitals else t[0], value)
    name = "".join(unit.groups("")).strip(" .").lower() if unit else ""
    return parsed if value == text else _parse_strictly(f"${value}$"), name


def _is_same_unit(one: str, other: str) -> bool:
    """Either may be left out, or be short for the other, as cm is for centimetres."""
    short, long = sorted((one, other), key=len)
    letters = "met" if short == "m" else ".*".join(map(re.escape, short))
    return short in ("", long) or (len(long) > 3 and bool(re.match(letters, long)))


def _parse(text: str, **options: Any) -> list[Any]:
    """The expression, if it could be read, and then its text."""
    from math_verify import parse

    mend_parser_if_used()
    return list(parse(text, parsing_timeout=_time_limit(), **options))


def _parse_strictly(text: str) -> list[Any]:
    """By default it would drop the t of 2t as a unit, and go on to the working if the result cannot be read."""
    from math_verify import ExprExtractionConfig, LatexExtractionConfig

    latex = LatexExtractionConfig(
        normalization_config=replace(LatexExtractionConfig().normalization_config, units=False)
    )
    return _parse(text, extraction_config=[latex, ExprExtractionConfig()], extraction_mode="first_match")


def _has_failed(parsed: list[Any]) -> bool:
    return bool(parsed) and isinstance(parsed[0], str)


def _verify(golds: list[Any], found: list[Any], **options: Any) -> bool | None:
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
