"""Any text as pdflatex can set it, and about how wide it will be."""

import re
import unicodedata

FONT_POINTS = 8
#: No run without a place to break is wider than this, in points.
LONGEST_RUN = 52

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
# In ems of Computer Modern at 8 points, which is wider than Times; each class has its widest member.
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


def one_line(text: str) -> str:
    """A line break would end a row or start a heading, and a control character would reach TeX or a terminal."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", unicodedata.normalize("NFC", text)).split())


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
