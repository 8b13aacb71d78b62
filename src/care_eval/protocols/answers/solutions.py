"""Finding the code that a reply stands by, among prose, fences and trials. Nothing here runs it."""

import ast
import builtins
import codeop
import re
import symtable
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from textwrap import dedent, indent
from typing import TypeVar

T = TypeVar("T")

_FENCE = re.compile(
    r"^[ \t]*(?:(?:`{3,}|~{3,})[\w+-]*|<answer>|<code>)[ \t]*"  # at a line's start
    r"|(?:`{3,}[\w+-]*|</answer>|</code>)[ \t]*$",  # or at its end
    re.MULTILINE,
)
# A line at the margin begins a statement, unless it is a comment or goes on with an if or a try.
_START = re.compile(r"^(?!(?:else|elif|except|finally)\b.*:)[^\s#]", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:async\s+)?def\s+(\w+)\s*\(", re.MULTILINE)
# Its first line of code is indented.
_INDENTED = re.compile(r"(?:[ \t]*(?:#.*)?\n)*(?:\t| {2,})[ \t]*[^\s#]")
# A comment at the margin, or one space before a word, begins prose; code is indented further.
_PROSE = re.compile(r"\n(?:#| \S)")
_MAIN = re.compile(r"if\s+__name__")
# The most open brackets that a statement may span. A reply that only repeats one would take cubic time.
_DEEPEST = 10
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement at the left margin, or a line of prose, with the indented lines and comments after it."""

    text: str
    #: Whether the reply ends with it, so that the canvas may have cut it short.
    is_last: bool = False

    @cached_property
    def tree(self) -> ast.Module | None:
        return _attempt(ast.parse, self.text)

    @cached_property
    def function(self) -> str | None:
        """The name of the function that it defines, or tries to."""
        if self.tree is None:
            found = _FUNCTION.match(self.text)
            return found[1] if found else None
        return next((node.name for node in self.tree.body if isinstance(node, _FUNCTIONS)), None)

    @cached_property
    def reads(self) -> set[str]:
        """The global names that it uses, at any depth."""
        table = _attempt(lambda text: symtable.symtable(text, "reply", "exec"), self.text)
        tables, names = [table] if table else [], set[str]()
        for scope in tables:
            tables += scope.get_children()
            names |= {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
        return names

    @cached_property
    def changes(self) -> set[str]:
        """The global names that it binds, stores into or calls a method of."""
        return {name for node in self.executed for name in _changed_by(node)}

    @cached_property
    def executed(self) -> list[ast.AST]:
        """Its nodes, without those inside functions and classes."""
        nodes: list[ast.AST] = list(self.tree.body) if self.tree else []
        for node in nodes:
            if not isinstance(node, _SCOPES):
                nodes += ast.iter_child_nodes(node)
        return nodes

    @property
    def is_stub(self) -> bool:
        """Whether it is a function that does nothing."""
        tree = self.tree or _attempt(ast.parse, f"{self.text}\n    pass")
        node = tree.body[0] if tree and tree.body else None
        return isinstance(node, ast.FunctionDef) and all(map(_is_filler, node.body))

    @property
    def is_cut_off(self) -> bool:
        """Whether it is a function that ends with the reply, and before its result."""
        return bool(self.is_last and self.function) and not (self.tree and _returns(self.tree.body[-1]))


Block = list[Statement]


def _between_fences(reply: str) -> list[str]:
    """Prose and code alike, since a prompt may have opened the first fence. A fence in a docstring is none."""
    blocks, start = [], 0
    for fence in _FENCE.finditer(reply):
        block = reply[start : fence.start()]
        if not any(block.count(quotes) % 2 and quotes in reply[fence.end() :] for quotes in ('"""', "'''")):
            blocks.append(block)
            start = fence.end()
    return [*blocks, reply[start:]]


def _statements(block: str, is_last: bool = False) -> list[Statement]:
    """Joined, their texts are the block."""
    edges = sorted({0, *(start.start() for start in _START.finditer(block)), len(block)})
    pieces, found, first = [block[start:end] for start, end in pairwise(edges)], [], 0
    while first < len(pieces):
        count = _pieces_in_statement(pieces[first:])
        found.append(Statement("".join(pieces[first : first + count]), is_last and first + count == len(pieces)))
        first += count
    return found


def _pieces_in_statement(pieces: list[str]) -> int:
    """A decorator, a string or a bracket can take a statement back to the margin."""
    for count in range(1, len(pieces) + 1):
        text = "".join(pieces[:count])
        if _attempt(ast.parse, text):
            return count
        if sum(map(text.count, "([{")) - sum(map(text.count, ")]}")) > _DEEPEST:
            break
        if not _attempt(lambda source: codeop.compile_command(source, symbol="exec") is None, text):
            break
    return 1


def _attempt(read: Callable[[str], T], text: str) -> T | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return read(text)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            return None


def _changed_by(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.alias(name=name, asname=alias):
            yield alias or name.partition(".")[0]
        case ast.Name(id=name, ctx=ast.Store()):
            yield name
        case (
            ast.Subscript(value=owner, ctx=ast.Store())
            | ast.Attribute(value=owner, ctx=ast.Store())
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
        ):
            while isinstance(owner, ast.Subscript | ast.Attribute):
                owner = owner.value
            if isinstance(owner, ast.Name):
                yield owner.id


def _is_filler(node: ast.stmt) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass | ast.Raise | ast.Import | ast.ImportFrom)


def _returns(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return bool(node.orelse) and _returns(node.orelse[-1])
    if isinstance(node, ast.Try) and node.handlers:
        return _returns(node.handlers[-1].body[-1])
    if isinstance(node, ast.FunctionDef | ast.With):
        return _returns(node.body[-1])
    return isinstance(node, ast.Return | ast.Raise)


def completion(prompt: str, reply: str, name: str, test: str = "") -> str:
    """What is to follow the prompt: the body of its function `name`, or the whole function, which then replaces it.

    Without a prompt it is the whole function.
    """
    texts = _between_fences(reply.replace("\r\n", "\n"))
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
    return [_without_prose(each) for each in _statements(text, is_last)]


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
    found = _statements(prompt)
    start = max((place for place, each in enumerate(found) if each.function), default=0)
    return "".join(each.text for each in found[start:])


def _continued(signature: str, text: str, is_last: bool) -> Block:
    """The prompt's function with its body, and the statements after it."""
    found = _statements(signature + text, is_last)
    while len(found[0].text) < len(signature):
        found[:2] = [Statement(found[0].text + found[1].text, found[1].is_last)]
    return [_without_prose(found[0], len(signature)), *map(_without_prose, found[1:])]


def _needed(blocks: list[Block], final: Statement | None, is_body: bool, name: str, prompt: str, test: str) -> Block:
    """In the reply's order: the function, all that its block sets up before it, and whatever those or the tests use."""
    given = {each for statement in _statements(prompt) for each in statement.changes} | set(dir(builtins))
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
