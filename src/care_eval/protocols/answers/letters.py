"""The option that an answer to a lettered question chooses."""

import re
from collections.abc import Sequence

LETTERS = "ABCD"
_DRESS = re.compile(r"[*_$`{}]|\\(?:text|textbf|mathbf|mathrm)\b|\\[()\[\]]")
_NOUN = r"(?:option|answer|ending|choice|letter|continuation|one)"
_GOOD = r"(?:correct|right|best|likeliest|most (?:plausible|likely|logical|natural))"
_OTHERS = r"(?:other|rest|first|second|third|fourth|last)"
# "A" before a word is an article, unless that word is one such as "is". So is "a" before any word.
_VERBS = r"(?:is|isn['’]t|seems|would|fits|makes|does|doesn['’]t|cannot|because|as|since|and|or|nor|not|rather)\b"
_LETTER = re.compile(
    rf"(?<![\w'’.-])(?:[BCD]|A(?! (?!{_VERBS})\w))(?![\w'’-])"
    rf"|(?i:\b{_NOUN}(?: is| would be)?[:\s(\[]+)(?:[A-Db-d]|a(?! \w))(?![\w'’-]|\.\w)"
    r"|(?:\A[(\[]?|\()[a-d](?=[).:\]](?!\w)| *$)",
    re.MULTILINE,
)
_FINAL = re.compile(r"(?i:\bfinal (?:answer|choice)(?: is)?|\\boxed)[:\s(\[]*(?i:option )?[(\[]?\Z")
_CHOSEN_BEFORE = re.compile(
    rf"(?i)(?:\banswer|{_GOOD}(?: {_NOUN})?|\b(?:choose|pick|go with))(?: is| would be)?[:\s(\[]+(?:{_NOUN} )?[(\[]?\Z"
)
_CHOSEN_AFTER = re.compile(rf"(?i)[)\]]? (?:(?:is|seems|fits) (?:the )?(?:{_GOOD}|answer)|best fits|makes the most)")
_REJECTED_BEFORE = re.compile(
    r"(?i)(?:\b(?:not|neither|nor|than|unlike|except|instead of|rules? out|eliminate)|n['’]t|cannot)"
    rf"(?: (?:be|choose|pick))? (?:{_NOUN} )?[(\[]?\Z"
)
_PREFERRED = re.compile(rf"(?i)\b(?:less \w+|worse) than (?:{_NOUN} )?[(\[]?\Z")
# A verb in the singular is about the last of a list alone, and the "not" of "B, not A" about what follows it.
_REJECTED_AFTER = re.compile(
    r"(?i)[)\]]?(?:(?:(?:,| and|, and) [(\[]?[A-D]\b[)\]]?)+(?![)\]]? (?:is|does|seems|makes)))?"
    r"[:,]? (?:- )?(?:(?:is|are|does|do|would|can|seems?|makes?) ?)?"
    rf"(?:(?:not|less so)\b(?! (?:{_NOUN}s? )?[(\[]?(?-i:[A-DX])\b| sure| (?:any of )?the {_OTHERS})"
    r"|n['’]t|no\b(?! doubt| other)|less\b(?! so)"
    r"|wrong|incorrect|implausible|unlikely|worse|a trap|irrelevant|unrelated)"
)
_HEDGE = re.compile(r"(?<![\w'’])(?:[A-D](?:,? or |, |/))+[A-D](?<!, [A-D])(?![\w'’-]| is)")
# A base model goes on to make up the next question, letters and all.
_NEXT_QUESTION = re.compile(r"Which ending|\n\s*(?:Question|Q):|\nA\. [^\n]*\nB\. ")


def choice_in(answer: str, endings: Sequence[str]) -> int | None:
    """A letter that is called final; else the ending or letter that it begins with; else the one that it settles on."""
    endings = [ending.strip() for ending in endings]
    text = _plain(answer, endings)
    named = [(found.end() - 1, found[0][-1].upper()) for found in _LETTER.finditer(text)]
    named = [(at, letter) for at, letter in named if not _is_rejected(text[:at], text[at + 1 :])]
    final = [letter for at, letter in named if _FINAL.search(text[:at])]
    quoted = [letter for ending, letter in _by_length(endings) if answer.strip().startswith(ending)]
    opening = [letter for at, letter in named if at < 2 and re.match(r"[).:\]]* *(?:\n|\Z)", text[at + 1 :])]
    chosen = [letter for at, letter in named if _CHOSEN_BEFORE.search(text[:at]) or _CHOSEN_AFTER.match(text, at + 1)]
    # Later paragraphs may be about something else, unless the letter is stated or stands alone.
    first_paragraph = len(re.split(r"(?<![:\s])\s*\n\s*\n", text)[0])
    first = [letter for at, letter in named if at < first_paragraph or re.match(r"[).\]]* *$", text[at + 1 :])]
    cited = [letter for ending, letter in _by_length(endings) if " " in ending and ending.rstrip(".") in text]
    ranked = (final[-1:], quoted, opening, chosen[-1:], first, cited if len(cited) == 1 else [])
    return next((LETTERS.index(letters[0]) for letters in ranked if letters), None)


def _by_length(endings: Sequence[str]) -> list[tuple[str, str]]:
    return sorted(((e, letter) for e, letter in zip(endings, LETTERS, strict=False) if e), key=lambda e: -len(e[0]))


def _plain(answer: str, endings: Sequence[str]) -> str:
    """Without markup, and without the endings after their letters, whose words are not the model's own."""
    text = _DRESS.sub("", answer.replace("\\boxed{", "\\boxed "))
    for ending, letter in _by_length(endings):
        words = re.escape(_DRESS.sub("", ending).strip().rstrip("."))
        text = re.sub(rf"(?i)\b{letter}[.):]+ +[\"“(]?{words}(?!\w)\.?[\"”)]?", f"{letter})", text)
    # The options, repeated as a list, choose nothing.
    text = re.sub(r"(?m)^ *\(?A\) *\n+ *\(?B\)(?: *\n+ *\(?[CD]\))* *$", "", text).strip()
    # X is no option, but keeps the place of those that it stands for.
    return _HEDGE.sub("X", _NEXT_QUESTION.split(text)[0]).strip()


def _is_rejected(before: str, after: str) -> bool:
    return bool((_REJECTED_BEFORE.search(before) and not _PREFERRED.search(before)) or _REJECTED_AFTER.match(after))
