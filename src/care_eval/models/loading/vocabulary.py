"""Which of a tokenizer's ids may be written, and which end a text."""

from collections.abc import Iterable
from typing import Any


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
