"""Between text and a model's tokens."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

from jinja2 import TemplateError

from care_eval.errors import UserError
from care_eval.records.boundaries import BOUNDARY, without_last_boundaries
from care_eval.study.keys import digest
from care_eval.tasks.prompts import Prompt
from care_eval.tasks.selection import Document

_QUESTION = "{question}"


class Detokenizer(Protocol):
    def continuation(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> tuple[str, int]:
        """The text that `ids` add to the prefix, and how many of them it is made of."""

    def whole(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
        """The text of all of `ids`, without special tokens."""


def as_plain_text(question: str, turns: Sequence[tuple[str, str]]) -> str:
    return "\n\n".join([*(f"{asked.rstrip()}\n{answer}" for asked, answer in turns), question])


@dataclass(frozen=True)
class Codec:
    tokenizer: Any
    #: A text ends before the first of these.
    stop_ids: frozenset[int]
    stop_text: str | None = None
    #: Special tokens that are part of a text, such as <answer>.
    tags: frozenset[int] = frozenset()
    #: The chat template's `enable_thinking`. None leaves that to the template.
    thinking: bool | None = False
    #: What a chat prompt ends with, right after the assistant's name.
    opens_thought: str = ""
    #: Special tokens that the model may write, such as padding, and that are no part of its text.
    silent: frozenset[int] = frozenset()

    def encode(self, text: str) -> list[int]:
        """A document that spells out a special token keeps it as plain text, unless all that it has are tags."""
        if self.tags and (special := self._special & {*(ids := self._marked_up(text))}) and special <= self.tags:
            return ids
        return list(self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])

    def encode_choices(self, context: str, continuations: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """Tokenized together, as lm-eval does: spaces that end the context go with the continuations.

        Where one merges with the context's last tokens, those go with all of them, so that all have one context.
        """
        first, wholes = self.encode(context.rstrip()), [self.encode(context + each) for each in continuations]
        while any(whole[: len(first)] != first for whole in wholes):
            first.pop()
        return first, [whole[len(first) :] for whole in wholes]

    def prompt(self, document: Document, prefix_tokens: int, generate_tokens: int) -> Prompt:
        """The document's first tokens as the prefix, and as many as are generated as the reference."""
        ids = self.encode(document.text)[: prefix_tokens + generate_tokens]
        if len(ids) < prefix_tokens + generate_tokens:
            raise UserError(
                f"Document {document.id + 1} of the corpus has enough words but only {len(ids)} tokens, "
                "because the tokenizer drops some of its characters. Clean or remove it."
            )
        prefix, reference = ids[:prefix_tokens], ids[prefix_tokens:]
        return Prompt(document.id, self.decode(prefix), prefix, self._added_text(prefix, reference), reference)

    def continuation(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> tuple[str, int]:
        end = next((place for place, token in enumerate(ids) if token in self.stop_ids), len(ids))
        written = [token for token in ids[:end] if token not in self.silent]
        text, stop = self._added_text(prefix_ids, written), self.stop_text
        if stop is not None and stop in text:
            text = text.partition(stop)[0]
            end = bisect_left(range(end), len(text), key=lambda count: len(self._added_text(prefix_ids, ids[:count])))
        return text, end

    def whole(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
        unwritten = {*self.stop_ids, *self.tokenizer.all_special_ids} - self.tags
        return self._added_text(prefix_ids, [token for token in ids if token not in unwritten])

    @cached_property
    def vocabulary(self) -> str:
        """A digest that is equal for tokenizers that have the same ordinary tokens."""
        return digest(sorted(self.tokenizer.get_vocab().keys() - self.tokenizer.get_added_vocab().keys()))

    def encode_chat(
        self, question: str, fallback_format: str | None, turns: Sequence[tuple[str, str]] = (), system: str = ""
    ) -> list[int]:
        """Earlier `turns` and the question, ready for the answer.

        They go into the tokenizer's template, or else into `fallback_format`, which has one user turn for all of it.
        """
        earlier = [pair for turn in turns for pair in zip(("user", "assistant"), turn, strict=True)]
        opening = [("system", system)] if system else []
        if not self.tokenizer.chat_template:
            earlier, question = [], as_plain_text(question, turns)
        try:
            return self.encode_messages([*opening, *earlier, ("user", question)], fallback_format)
        except TemplateError as error:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} refuses these messages: {str(error).rstrip('.')}. "
                "Use a template that has all of its text in one user turn."
            ) from None

    def encode_messages(self, messages: Sequence[tuple[str, str]], fallback_format: str | None) -> list[int]:
        """Roles with their texts, ready for the answer. `fallback_format` has no roles, and gets the texts joined."""
        roles, texts = [role for role, _ in messages], [text for _, text in messages]
        if not self.tokenizer.chat_template:
            roles, texts = ["user"], ["\n\n".join(texts)]
        numbered = [f"{_QUESTION}{number};" for number in range(len(texts))]
        outline = self._render(roles, numbered, fallback_format)
        for role, text in zip(roles, numbered, strict=True):
            if text not in outline:
                raise TemplateError(f"it would leave out the {role} turn")
        if all(self._marked_up(text) == self.encode(text) for text in texts):
            return self._marked_up(self._render(roles, texts, fallback_format))
        # A text spells out a special token, which must stay text.
        markups = self._render(roles, [_QUESTION] * len(texts), fallback_format).split(_QUESTION, len(texts))
        pieces = zip(markups, [*texts, ""], strict=True)
        return [token for markup, text in pieces for token in self._marked_up(markup) + self.encode(text)]

    def _render(self, roles: Sequence[str], texts: Sequence[str], fallback_format: str | None) -> str:
        if self.tokenizer.chat_template:
            turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
            options = {} if self.thinking is None else {"enable_thinking": self.thinking}
            chat = str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, **options))
        elif fallback_format is not None and _QUESTION in fallback_format:
            chat = fallback_format.replace(_QUESTION, texts[0], 1)
        else:
            raise UserError(f"The model has no chat template. Give it a chat_format with {_QUESTION} in config.yaml.")
        if self.opens_thought and not chat.rstrip().endswith(self.opens_thought.rstrip()):
            return chat.rstrip() + self.opens_thought
        return chat

    def _marked_up(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    @cached_property
    def _special(self) -> set[int]:
        return {number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special}

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def _added_text(self, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
        # Decoded alone, a continuation would lose its leading space in SentencePiece and WordPiece.
        prefix, whole = self.decode(prefix_ids), self.decode([*prefix_ids, *ids])
        return whole.removeprefix(prefix) if whole.startswith(prefix) else self.decode(ids)


def packed_text(codec: Codec, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
    """A packed model's canvas as it is scored. There an end token parts two documents, and ends nothing."""
    return without_last_boundaries(with_boundaries(codec, prefix_ids, ids))


def with_boundaries(codec: Codec, prefix_ids: Sequence[int], ids: Sequence[int]) -> str:
    """The text that all of `ids` add to the prefix, with a boundary for each end token."""
    ends = [-1, *(place for place, token in enumerate(ids) if token in codec.stop_ids), len(ids)]
    first, *others = (ids[start + 1 : end] for start, end in pairwise(ends))
    return BOUNDARY.join([codec.whole(prefix_ids, first), *(codec.whole((), each) for each in others)])


def packed_prompt(
    codec: Codec, number: int, documents: Iterable[Sequence[int]], prefix_tokens: int, generate_tokens: int
) -> Prompt:
    """Cuts a prompt from the documents' tokens, each followed by an end token, as in training."""
    if not codec.stop_ids:
        raise UserError("A packed model needs an end token, and its tokenizer has none. Give it stop_ids.")
    end = codec.tokenizer.eos_token_id if codec.tokenizer.eos_token_id in codec.stop_ids else min(codec.stop_ids)
    ids: list[int] = []
    for document in documents:
        ids += [*document, end]
        if len(ids) >= prefix_tokens + generate_tokens:
            break
    prefix, reference = ids[:prefix_tokens], ids[prefix_tokens : prefix_tokens + generate_tokens]
    return Prompt(number, codec.decode(prefix), prefix, packed_text(codec, prefix, reference), reference)


def stop_ids(tokenizer: Any, declared: Iterable[int] = (), names: Iterable[str] = ()) -> frozenset[int]:
    vocabulary = tokenizer.get_vocab() if names else {}
    named = [vocabulary.get(name) for name in names]
    found = {tokenizer.eos_token_id, tokenizer.sep_token_id, *declared, *named}
    return frozenset(token for token in found if token is not None)


def writable(tokenizer: Any, mask_id: int | None, allowed: frozenset[int]) -> tuple[int, tuple[int, ...]]:
    """The end of the vocabulary, and the ids below it never to write: the mask, gaps and special tokens."""
    ids = set(tokenizer.get_vocab().values())
    added = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    banned = ({*tokenizer.all_special_ids, *added} - allowed) | (set(range(max(ids))) - ids)
    return max(ids) + 1, tuple(sorted(banned if mask_id is None else banned | {mask_id}))
