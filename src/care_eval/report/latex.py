"""Text in LaTeX: how it is escaped, where it may break, and how wide it is."""

import re
import unicodedata

from care_eval.report.wording import one_line

FONT_POINTS = 8
#: A word that is wider than this, in points, is no name but a path or the like, and may break anywhere.
LONGEST_WORD = 120

# pylatexenc is no substitute: it leaves | [ * as they are, and its commands for letters such as ą stop pdflatex.
_SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "`": "{`}", '"': "''"},
    **{"×": r"$\times$", "±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "→": r"$\rightarrow$"},
    **{"≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "−": "$-$", "²": "$^2$", "†": r"$\dagger$", "·": r"$\cdot$"},
    **{"△": r"$\bigtriangleup$", "▽": r"$\bigtriangledown$", "⇌": r"$\rightleftharpoons$", "‡": r"$\ddagger$"},
    **{"§": r"$\mathsection$", "–": "--", "—": "---", "‘": "{`}", "’": "'", "“": "``", "”": "''"},
    **{"ß": r"{\ss}", "ø": r"{\o}", "Ø": r"{\O}", "ł": r"{\l}", "Ł": r"{\L}", "ı": r"{\i}"},
    **{"æ": r"{\ae}", "Æ": r"{\AE}", "œ": r"{\oe}", "Œ": r"{\OE}"},
}
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))
# TeX has no command for the Greek letters that look like Latin ones.
_LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
# Widths are in ems of Computer Modern at 8 points, which is wider than Times. Each class has that of its widest.
_WIDTHS = {" ": 0.36, **dict.fromkeys("ijl.,:;!'|", 0.33), **dict.fromkeys("frst()[]-", 0.42)}
_WIDTHS |= dict.fromkeys("0123456789aceogz/*↑↓†‡§–?", 0.54) | dict.fromkeys("bdhknpquvxy_JS", 0.6)
_WIDTHS |= {"I": 0.39, "M": 0.98, **dict.fromkeys("EFLPZ", 0.73), **dict.fromkeys("ABCHNRTUVXY", 0.8)}
_WIDTHS |= dict.fromkeys("W@—⇌", 1.1) | dict.fromkeys("m△▽", 0.95)


def escaped(text: str) -> str:
    """A letter that pdflatex lacks is written as its code point, so that nothing is lost."""
    return "".join(map(_character, one_line(text)))


def breakable(text: str) -> str:
    """As `escaped`. It breaks at spaces and hyphens, and within a word only where no column could hold that."""
    words = []
    for word in _pieces(text):
        joint = r"\allowbreak{}" if points(word) > LONGEST_WORD else ""
        words.append(joint.join(map(_character, word)))
    return "".join(words)


def widest_word(text: str) -> float:
    """The least width, in points, at which it can be set."""
    return min(LONGEST_WORD, max(points(word.strip()) for word in _pieces(text)))


def _pieces(text: str) -> list[str]:
    return re.split(r"(?<=[ -])", one_line(text))


def as_caption(text: str, label: str) -> str:
    """It is to be input within a float. The short form keeps the text out of the list of tables."""
    return f"\\caption[{escaped(label.partition(':')[2])}]{{{breakable(text)}}}\\label{{{label}}}\n"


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
