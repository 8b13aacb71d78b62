"""Finding Python statements in a model's reply, among prose and fences. Nothing here runs them."""

import ast
import codeop
import re
import symtable
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

_FENCE = re.compile(
    r"^[ \t]*(?:(?:`{3,}|~{3,})[\w+-]*|<answer>|<code>)[ \t]*|(?:`{3,}[\w+-]*|</answer>|</code>)[ \t]*$", re.MULTILINE
)
_START = re.compile(r"^(?!(?:else|elif|except|finally)\b.*:)[^\s#]", re.MULTILINE)
_FUNCTION = re.compile(r"^(?:async\s+)?def\s+(\w+)\s*\(", re.MULTILINE)
# Of open brackets. A reply that only repeats one would take cubic time.
_DEEPEST = 10
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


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
        return next((node.name for node in self.tree.body if isinstance(node, _SCOPES[:2])), None)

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
            nodes += [] if isinstance(node, _SCOPES) else ast.iter_child_nodes(node)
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


def between_fences(reply: str) -> list[str]:
    """Prose and code alike, since a prompt may have opened the first fence. A fence in a docstring is none."""
    blocks, start = [], 0
    for fence in _FENCE.finditer(reply):
        block = reply[start : fence.start()]
        if not any(block.count(quotes) % 2 and quotes in reply[fence.end() :] for quotes in ('"""', "'''")):
            blocks.append(block)
            start = fence.end()
    return [*blocks, reply[start:]]


def statements(block: str, is_last: bool = False) -> list[Statement]:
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
            yield from [owner.id] if isinstance(owner, ast.Name) else []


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
