"""The stretches that a seed picks of a corpus whose documents run on, as they do when they are packed for training."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from care_eval.study.keys import digest
from care_eval.study.parts import in_part
from care_eval.study.specs import PromptSet
from care_eval.tasks.selection import Document, opening


class Stretch(NamedTuple):
    #: With a prefix, that of the document which it opens.
    id: int
    #: The rest of one document, and those that follow it.
    texts: list[str]


class _Start(NamedTuple):
    id: int
    document: int
    word: int


def select_stretches(documents: Callable[[], Iterable[str]], prompts: PromptSet) -> list[Stretch]:
    """Up to twice `samples`, each with a word for every token. Short documents count as much as they do in training."""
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
    """With the space before it, which is part of its token."""
    return text[-len(text.split(maxsplit=word)[-1]) - 1 :] if word else text
