"""Finding the source of a function that is in memory, be it from a notebook's cell, a script or a prompt."""

import __future__

import ast
import dis
import linecache
import re
import sys
from collections.abc import Iterator
from types import CodeType

Definition = ast.FunctionDef | ast.Lambda
_WITH_MEANING = ("BINARY_", "UNARY_", "COMPARE_", "IS_", "CONTAINS_", "POP_JUMP", "BUILD_", "RETURN_", "YIELD_")


def definition_of(code: CodeType) -> Definition | None:
    """Only source that compiles to this very code counts, since a file may have been edited since it ran."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | code.co_flags & __future__.annotations.compiler_flag
    for text in _texts(code.co_filename):
        try:
            tree = ast.parse(text)
            compiled = compile(tree, code.co_filename, "exec", flags, dont_inherit=True)
        except (SyntaxError, ValueError):
            continue
        alike = [each for each in nested(compiled) if each.co_name == code.co_name and _is_same(each, code)]
        for each in sorted(alike, key=lambda each: abs(each.co_firstlineno - code.co_firstlineno)):
            nodes = [node for node in ast.walk(tree) if isinstance(node, Definition) and _starts(node, each)]
            # Two lambdas of one line cannot be told apart.
            if len(nodes) == 1:
                return nodes[0]
    return None


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested(inner)


def _texts(file: str) -> Iterator[str]:
    """IPython keeps each cell in `linecache`. What was typed at Python's own prompt is only in its history."""
    yield "".join(linecache.getlines(file))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file))
    if "-c" in sys.orig_argv:
        yield sys.orig_argv[len(sys.orig_argv) - len(sys.argv)]
    if history := sys.modules.get("readline"):
        lines = (history.get_history_item(number + 1) or "" for number in range(history.get_current_history_length()))
        yield from reversed(re.findall(r"^(?:@.*\n)*\S.*(?:\n[ \t)\]}].*)*", "\n".join(lines), re.MULTILINE))


def _starts(node: Definition, code: CodeType) -> bool:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name)


def _is_same(compiled: CodeType, live: CodeType) -> bool:
    # pytest rewrites a function's asserts, which leaves only its place to go by.
    if any(name.startswith("@") for each in nested(live) for name in each.co_names):
        return compiled.co_firstlineno == live.co_firstlineno
    return _meaning(compiled) == _meaning(live)


def _meaning(code: CodeType) -> list[object]:
    """Its names, constants and operators in their order. Its bytes also depend on the imports of its cell."""
    parts: list[object] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            parts.append(_meaning(step.argval))
        elif step.opcode in (*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree):
            parts.append((type(step.argval), step.argval))
        elif step.opname.startswith(_WITH_MEANING):
            parts.append((step.opname, None if step.opcode in dis.hasjrel else step.arg))
    return parts
