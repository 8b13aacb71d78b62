"""JSON without repeated keys or endless nesting."""

import json
import re
from typing import Any

from care_eval.records.limits import MAX_NESTING

_STRING_OR_BRACKET = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?|[\[\]{}]', re.DOTALL)


class _RepeatedKeyError(Exception):
    pass


def parse_json(text: str) -> Any:
    """Every fault is raised as a JSONDecodeError, which knows its line."""
    value, end = parse_json_at(text, len(text) - len(text.lstrip()))
    if rest := text[end:].lstrip():
        raise json.JSONDecodeError("Extra data", text, len(text) - len(rest))
    return value


def parse_json_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except (RecursionError, _RepeatedKeyError):
        _check_structure(text, start, len(text))
        raise
    except ValueError:
        raise json.JSONDecodeError("A number has too many digits", text, start) from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
        _check_structure(text, start, end)
    return value, end


def describe_fault(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0].strip()
    return f"{error.msg.removesuffix(' at')} at {found!r}" if found else error.msg


def _check_structure(text: str, start: int, end: int) -> None:
    """Slower than the decoder, but it knows where a fault is."""
    open_keys: list[set[str]] = []
    for token in _STRING_OR_BRACKET.finditer(text, start, end):
        string, colon = token.groups()
        if colon:
            if (key := json.loads(string)) in open_keys[-1]:
                raise json.JSONDecodeError(f"The key {key!r:.60} is given twice", text, token.start())
            open_keys[-1].add(key)
        elif string:
            continue
        elif token.group() in "]}":
            open_keys.pop()
        elif len(open_keys) < MAX_NESTING:
            open_keys.append(set())
        else:
            raise json.JSONDecodeError(f"Nesting passes the limit of {MAX_NESTING} levels", text, token.start())


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise _RepeatedKeyError
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)
