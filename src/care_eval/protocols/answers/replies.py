"""The one way from a model's reply to the answer that is marked, for every task."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

# A tag in quotes is spoken of, as in code that strips it.
_TAG = r"""(?:(?<!["'`]){0}|{0}(?!["'`]))"""
_OPENING, _CLOSING = (re.compile(_TAG.format(tag)) for tag in ("<think>", "</think>"))
# A question may mention the tag too, but within a line.
_OPENED_BY_PROMPT = re.compile(r"(?:^<think>|<think> *$)(?!.*</think>)", re.MULTILINE | re.DOTALL)
# The space after a think block, without the indentation of the answer's first line, which code needs.
_GAP = re.compile(r"\A(?:\s*\n|[ \t]*)")


class Answer(NamedTuple):
    text: str
    #: Whether a stop string ended it, so that it is whole even without an end token.
    is_stopped: bool


Reader = Callable[[str, str, Sequence[str]], Answer]


def answer_in(prompt: str, reply: str, stops: Sequence[str]) -> Answer:
    """What follows the think block, up to the first stop string. A block that never closes holds no answer."""
    prompt, reply = _with_think_tags(prompt), _with_think_tags(reply)
    closing = _CLOSING.search(reply)
    began_inside = closing is not None and not _OPENING.search(reply, 0, closing.start())
    is_thinking = began_inside or bool(_OPENED_BY_PROMPT.search(prompt))
    while is_thinking or _has_tag(reply, stops):
        reply, is_thinking = _GAP.sub("", reply.partition("</think>")[2]), False
    return whole_reply(prompt, reply, stops)


def after_thought(chat: str, opening: str) -> str:
    """An answer's given opening, after the end of a think block that the chat prompt leaves open."""
    if opening and "think>" not in opening and chat.rstrip().endswith("<think>"):
        return f"\n</think>\n\n{opening}"
    return opening


def whole_reply(prompt: str, reply: str, stops: Sequence[str]) -> Answer:
    """Cuts at the first stop string. Stored scores from before think blocks were read are verified by this."""
    text = until(reply, stops)
    return Answer(text, text != reply)


def until(text: str, stops: Sequence[str]) -> str:
    for stop in filter(None, stops):
        text = text.partition(stop)[0]
    return text


def _with_think_tags(text: str) -> str:
    """Gemma's thoughts stand in a channel."""
    return text.replace("<|channel>thought", "<think>").replace("<channel|>", "</think>")


def _has_tag(reply: str, stops: Sequence[str]) -> bool:
    """A tag after a stop string belongs to a question that the model went on to make up."""
    own = until(reply, stops)
    return bool(_OPENING.match(reply.lstrip()) or _OPENING.search(own) or _CLOSING.search(own))
