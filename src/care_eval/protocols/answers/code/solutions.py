"""The code that a reply stands by: its final version of a function, with what that uses and without its trials."""

import ast
import builtins
import re
from textwrap import dedent, indent

from care_eval.protocols.answers.code.snippets import Statement, between_fences, statements

Block = list[Statement]
_INDENTED = re.compile(r"(?:[ \t]*(?:#.*)?\n)*(?:\t| {2,})[ \t]*[^\s#]")
# A comment at the margin, or one space before a word, begins prose; code is indented further.
_PROSE = re.compile(r"\n(?:#| \S)")
_MAIN = re.compile(r"if\s+__name__")


def completion(prompt: str, reply: str, name: str, test: str = "") -> str:
    """What is to follow the prompt: the body of its function `name`, or the whole function, which then replaces it.

    Without a prompt it is the whole function.
    """
    texts = between_fences(reply.replace("\r\n", "\n"))
    blocks = [_unindented(text, is_last=place == len(texts) - 1) for place, text in enumerate(texts)]
    body, signature = None, _last_statement(prompt)
    if prompt and (place := _place_of_body(prompt, texts, blocks, name)) is not None:
        text = texts[place] if place == 0 or _INDENTED.match(texts[place]) else indent(texts[place], "    ")
        body, *rest = _continued(signature, text, is_last=place == len(texts) - 1)
        # A base model that writes on comes round to the same function.
        blocks[place] = [body, *(each for each in rest if each.function != name or not _is_whole(body))]
    versions = [each for block in blocks for each in block if each.function == name or each is body]
    # The last one counts even if it is broken, but a quoted stub or half of an alternative withdraws nothing.
    final = max(reversed(versions), key=lambda each: (not each.is_stub, not each.is_cut_off), default=None)
    opening = "" if Statement(prompt).tree else "\n    pass"
    if final is not None and final is body:
        opening = body.text[len(signature) :]
    kept = _needed(blocks, final, final is body, name, prompt, test)
    return "\n".join([opening, *(each.text for each in kept if each is not body)])


def _is_whole(function: Statement) -> bool:
    return function.tree is not None and not function.is_stub


def _unindented(text: str, is_last: bool) -> Block:
    """A fence in a list is indented with its code, and a reply's first word often has a space before it."""
    text = text.removeprefix(" ") if re.search(r"^\S", text, re.MULTILINE) else dedent(text)
    return [_without_prose(each) for each in statements(text, is_last)]


def _without_prose(statement: Statement, start: int = 0) -> Statement:
    ends = [] if statement.tree else [prose.start() for prose in _PROSE.finditer(statement.text, start)]
    return next(filter(_is_whole, (Statement(statement.text[:end]) for end in reversed(ends))), statement)


def _place_of_body(prompt: str, texts: list[str], blocks: list[Block], name: str) -> int | None:
    """The reply's start if it goes on with the prompt, or else a fenced body if the function is nowhere whole."""
    defining = [any(each.function == name and not each.is_stub for each in block) for block in blocks]
    if _INDENTED.match(texts[0]) or not (prompt.endswith("\n") or defining[0]):
        return 0
    bodies = (n for n in reversed(range(1, len(texts))) if _is_body(texts[n], blocks[n]))
    return None if any(defining) else next(bodies, None)


def _is_body(text: str, block: Block) -> bool:
    if _INDENTED.match(text):
        return bool(re.search(r"\b(?:return|yield)\b", text))
    return any(isinstance(node, ast.Return | ast.Yield) for each in block for node in each.executed)


def _last_statement(prompt: str) -> str:
    """From the prompt's last function on, which may be too unfinished to parse."""
    found = statements(prompt)
    start = max((place for place, each in enumerate(found) if each.function), default=0)
    return "".join(each.text for each in found[start:])


def _continued(signature: str, text: str, is_last: bool) -> Block:
    """The prompt's function with its body, and the statements after it."""
    found = statements(signature + text, is_last)
    while len(found[0].text) < len(signature):
        found[:2] = [Statement(found[0].text + found[1].text, found[1].is_last)]
    return [_without_prose(found[0], len(signature)), *map(_without_prose, found[1:])]


def _needed(blocks: list[Block], final: Statement | None, is_body: bool, name: str, prompt: str, test: str) -> Block:
    """In the reply's order: the function, all that its block sets up before it, and whatever those or the tests use."""
    given = {each for statement in statements(prompt) for each in statement.changes} | set(dir(builtins))
    own = next((block for block in blocks if final in block), [])
    spare = [each for block in blocks for each in block if _is_setup(each, name)]
    firm = {n for each in spare if not (each.is_stub or each.is_cut_off) for n in each.changes} | given
    spare = [each for each in spare if not ((each.is_stub or each.is_cut_off) and each.function in firm)]
    kept = [*(each for each in own[: own.index(final)] if each in spare), final] if final else []
    wanted = {name} | (Statement(test).reads - given)
    while True:
        # What follows a body may fill a gap, but replaces nothing that the body was written for.
        wanted |= {n for each in kept for n in each.reads} - (given if is_body else set())
        more = [each for each in spare if each not in kept and each.changes & (wanted | {"*"})]
        if not more:
            return [each for block in blocks for each in block if each in kept]
        kept += more


def _is_setup(statement: Statement, name: str) -> bool:
    """Neither prose, nor a version of the function, nor a trial of it."""
    calls = {
        node.func.id for node in statement.executed if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    is_label = any(isinstance(node, ast.AnnAssign) and node.value is None for node in statement.executed)
    is_trial = calls & {name, "print", "input"} or _MAIN.match(statement.text)
    return bool(statement.changes) and statement.function != name and not (is_label or is_trial)
