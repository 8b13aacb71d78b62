"""The documents, or packed stretches, that a seed picks. No tokenizer has a say, so every model gets the same ones."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from care_eval.errors import UserError
from care_eval.records import print_note
from care_eval.study.keys import PARTS, digest, in_part
from care_eval.study.specs import PromptSet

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


class Stretch(NamedTuple):
    """A piece of a corpus whose documents run on, as they do when they are packed for training."""

    #: With a prefix, this is the id of the document that the stretch opens.
    id: int
    #: The rest of one document, and those that follow it.
    texts: list[str]


class _Start(NamedTuple):
    id: int
    document: int
    word: int


def select_stretches(documents: Callable[[], Iterable[str]], prompts: PromptSet) -> list[Stretch]:
    """Up to twice `samples` stretches, with a word for each token. Short documents count as much as in training."""
    length = prompts.prefix_tokens + prompts.generate_tokens

    def stream() -> Iterator[Document]:
        for number, text in enumerate(documents()):
            if (words := text.split(maxsplit=length)[:length]) and in_part(words, prompts.part):
                yield Document(number, text)

    starts = _starts(stream(), prompts.prefix_tokens, length)
    picked = heapq.nsmallest(2 * prompts.samples, starts, key=lambda start: digest(prompts.seed, start.id))
    waiting = sorted(picked, reverse=True)
    texts: dict[int, list[str]] = {start.id: [] for start in picked}
    lacking: dict[int, int] = {}
    # The last stretches run on into the corpus's beginning.
    for document in chain(stream(), stream()):
        parts = dict.fromkeys(lacking, document.text)
        while waiting and waiting[-1].document == document.id:
            start = waiting.pop()
            parts[start.id], lacking[start.id] = _from_word(document.text, start.word), length
        for number, text in parts.items():
            texts[number].append(opening(text, length))
            lacking[number] -= len(text.split(maxsplit=length))
        lacking = {number: words for number, words in lacking.items() if words > 0}
        if not waiting and not lacking:
            break
    return [Stretch(*each) for each in texts.items()]


def _starts(documents: Iterable[Document], prefix_words: int, length: int) -> Iterator[_Start]:
    """A prefix opens a document. Without one the corpus is cut into equal stretches, wherever that falls."""
    passed = 0
    for document in documents:
        if not prefix_words:
            words = len(document.text.split())
            for word in range(-passed % length, words, length):
                yield _Start((passed + word) // length, document.id, word)
            passed += words
        elif len(document.text.split(maxsplit=prefix_words)) >= prefix_words:
            yield _Start(document.id, document.id, 0)


def _from_word(text: str, word: int) -> str:
    """The text from that word on, with the space before it, which is part of its token."""
    return text[-len(text.split(maxsplit=word)[-1]) - 1 :] if word else text
