"""The documents that a seed picks. No tokenizer has a say, so every model gets the same ones."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.records import print_note
from care_eval.study.keys import digest
from care_eval.study.parts import PARTS, in_part

# The spare words are for a tokenizer that drops some.
_KEPT_WHOLE_CHARACTERS, _SPARE_WORDS = 50_000, 2000


class Document(NamedTuple):
    #: Its place in the corpus, counted from 0.
    id: int
    text: str


class TooFewDocuments(UserError):
    pass


class Selection(NamedTuple):
    prompts: list[Document]
    #: Further documents for the human reference: as many again, if the corpus has them.
    others: list[Document]


def select_documents(
    documents: Iterable[str],
    seed: int,
    samples: int,
    min_words: int,
    origin: str,
    note: Callable[[str], None] = print_note,
    part: str = "",
) -> Selection:
    """A uniform sample of the documents with at least `min_words` words, holding no others in memory."""
    seen = too_short = 0

    def qualifying() -> Iterator[Document]:
        nonlocal seen, too_short
        for seen, text in enumerate(documents, start=1):
            words = text.split(maxsplit=min_words)
            if len(words) < min_words:
                too_short += 1
            # By its words, so that a document that the corpus holds twice is on one side.
            elif in_part(words[:min_words], part):
                yield Document(seen - 1, opening(text, min_words))

    picked = heapq.nsmallest(2 * samples, qualifying(), key=lambda document: digest(seed, document.id))
    if len(picked) < samples:
        raise TooFewDocuments(
            f"{origin} has {len(picked)} documents of at least {min_words} words{PARTS[part]} among its {seen}, but "
            f"{samples} are needed. Lower samples, prefix_tokens or generate_tokens, or give more text."
        )
    if too_short:
        note(f"{Path(origin).name}: left out {too_short:,} of {seen:,} documents, which have under {min_words} words")
    return Selection(picked[:samples], picked[samples:])


def opening(text: str, words: int) -> str:
    """Only a document's first tokens are used, so a book need not be held."""
    if len(text) <= _KEPT_WHOLE_CHARACTERS:
        return text
    parts = text.split(maxsplit=words + _SPARE_WORDS)
    return text[: -len(parts[-1])] if len(parts) > words + _SPARE_WORDS else text
