"""The boundaries between the documents of a packed text, and what a sampler or a writer leaves round a text.

MAUVE's features are those of the last token, so a special token or a line break that ends every text decides it.
"""

import re
from collections import Counter
from collections.abc import Iterable

#: Stands for any tokenizer's end token. It is white space to whatever counts words, and no text holds it by chance.
BOUNDARY = "\n\x1c\n"


def without_last_boundaries(text: str) -> str:
    """MAUVE reads a text's last token, and a model may close every canvas with an end token."""
    while text.endswith(BOUNDARY):
        text = text.removesuffix(BOUNDARY)
    return text


def spelt_out(text: str) -> str:
    """The text for people to read, in the form that `care-eval score` takes."""
    return text.replace(BOUNDARY, "<|endoftext|>")


_NAMES = "pad|eos|bos|eot|eod|sep|cls|mask|endoftext|end_of_turn|start_of_turn"
# The generator's tokenizer is not known, so these are the spellings in common use.
_SPELLINGS = rf"<[|｜][\w▁-]{{1,40}}[|｜]>|</?s>|(?i:<(?:{_NAMES})>)|\[(?:{_NAMES.upper()})\]"
_DOCUMENT_END = re.compile(r"(?i)\W+(?:eos|eod|end[_▁]?of[_▁]?(?:text|sentence))\W+|</s>")


class Leftovers:
    """Takes special tokens and line breaks off the ends of texts, and counts them.

    Within a text, an end token parts two documents.
    """

    def __init__(self, special_tokens: Iterable[str] = (), end_token: str | None = None) -> None:
        self._end_token = end_token
        own = sorted(filter(str.strip, special_tokens), key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, own), _SPELLINGS]))
        self._counts: Counter[str] = Counter()
        self._tokens: dict[str, dict[str, None]] = {}

    def at_the_end(self, text: str) -> list[re.Match[str]]:
        """The tokens that only white space follows, the last one first."""
        found: list[re.Match[str]] = []
        for token in reversed(list(self._pattern.finditer(text))):
            if text[token.end() : found[-1].start() if found else None].strip():
                break
            found.append(token)
        return found

    def removed(self, prefix: str, text: str) -> tuple[str, str]:
        found = self.at_the_end(text)
        kept = text[: found[-1].start() if found else None].rstrip()
        self._count("ended in end or padding tokens, which were removed", [token[0] for token in found])
        if not found and kept and kept != text:
            self._counts["ended in a line break (newline) or a space, which was removed"] += 1
        prefix, kept = (self._from_start(prefix), kept) if prefix else ("", self._from_start(kept))
        ends = [token for token in self._pattern.findall(kept) if self._ends_document(token)]
        self._count("hold end tokens, which were read as boundaries between documents", ends)
        kept = self._pattern.sub(lambda token: BOUNDARY if token[0] in ends else token[0], kept)
        self._count("hold special tokens that were scored as plain text", self._pattern.findall(kept))
        return prefix, kept

    def notes(self, what: str) -> list[str]:
        named = {fact: f" ({' '.join(list(tokens)[:3])})" for fact, tokens in self._tokens.items()}
        return [f"{count} {what} {fact}{named.get(fact, '')}" for fact, count in self._counts.items()]

    def _ends_document(self, token: str) -> bool:
        return token == self._end_token or bool(_DOCUMENT_END.fullmatch(token))

    def _from_start(self, text: str) -> str:
        found = []
        while token := self._pattern.match(text.lstrip()):
            text = text.lstrip()[token.end() :].lstrip()
            found.append(token[0])
        self._count("began with special tokens, which were removed", found)
        return text

    def _count(self, fact: str, tokens: list[str]) -> None:
        if tokens:
            self._counts[fact] += 1
            self._tokens.setdefault(fact, {}).update(dict.fromkeys(tokens))
