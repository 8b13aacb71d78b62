"""Files that hold one value: configs and submissions."""

import io
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, VersionedResolver
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import BaseConstructor, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from care_eval.errors import UserError
from care_eval.records.files import (
    MAX_JSON_DOCUMENT_CHARACTERS,
    MAX_NESTING,
    MAX_YAML_DOCUMENT_CHARACTERS,
    MAX_YAML_VALUES,
    format_suffix,
    read_pieces,
)


def read_document(path: Path, as_typed: bool = False) -> object:
    """The value in a file: JSON if its name ends in .json or .json.gz, else YAML.

    `as_typed` gives numbers, and YAML's words such as `yes`, as the text that was written.
    """
    if format_suffix(path) == ".json":
        text = read_whole_text(path, MAX_JSON_DOCUMENT_CHARACTERS)
        try:
            value = parse_json(text)
        except json.JSONDecodeError as error:
            cause = describe_fault(error)
            raise UserError(f"{path}, line {error.lineno} is not valid JSON: {cause}. Mend it.") from None
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str) if as_typed else value
    text = read_whole_text(path)
    try:
        return parse_yaml(text, as_typed)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, [error.context, error.problem]))[:200]
        cause = f"nesting passes the limit of {MAX_NESTING} levels" if type(error) is MaxDepthExceededError else cause
    except ReaderError as error:
        line, cause = text.count("\n", 0, error.position) + 1, "it holds a control character"
    raise UserError(f"{path}, line {line} is not valid YAML: {cause}. Mend it.")


def read_whole_text(path: Path, limit: int = MAX_YAML_DOCUMENT_CHARACTERS) -> str:
    text = io.StringIO()
    for _, piece in read_pieces(path):
        text.write(piece)
        if text.tell() > limit:
            raise UserError(f"{path} passes the limit of {limit:,} characters for such a file. Check it, or split it.")
    return text.getvalue()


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


_TAG = "tag:yaml.org,2002:"
# Snakemake takes yes and no for booleans. A digest such as 4186032957e20315 and a date stay text.
_UNLIKE_1_2 = re.compile(
    r"(?P<bool>[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)|(?P<float>[-+]?\.\d+[eE]\d{1,3})"
    r"|(?P<str>=|0\d{11,}|\d{7,}[eE]\d+|\d+[eE]\d{4,}|0o\d+|\d{4}-\d\d?-\d.*)"
)


def parse_yaml(text: str, as_typed: bool = False) -> Any:
    """Every fault is raised as a YAMLError. `as_typed` gives every value as the text that was written."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Constructor, yaml.max_depth = _Scanner, _Constructor, MAX_NESTING + 1
    yaml.Resolver = _TextResolver if as_typed else _Resolver
    try:
        return yaml.load(text)
    except (AssertionError, TypeError) as error:
        raise MarkedYAMLError(problem=str(error) or "a key is given twice") from None


class _Scanner(Scanner):
    def scan_plain(self) -> Any:
        """As Snakemake does, it takes {seeds:[1]} without a space: the colon is given back."""
        token = super().scan_plain()
        if self.flow_context[-1:] == ["{"] and token.value.endswith(":") and self.reader.peek() in "[{,}":
            token.value, self.reader.pointer = token.value[:-1], self.reader.pointer - 1
        return token


class _Resolver(VersionedResolver):
    # Under a `%YAML 1.1` line, the seed 042 would be 34.
    processing_version = (1, 2)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        found = kind is ScalarNode and implicit[0] and _UNLIKE_1_2.fullmatch(value)
        return Tag(suffix=f"{_TAG}{found.lastgroup}") if found else super().resolve(kind, value, implicit)


class _TextResolver(_Resolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and value != "<<":
            return Tag(suffix=f"{_TAG}str")
        return super().resolve(kind, value, implicit)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Any) -> Any:
        _count_values(node, 0, MAX_YAML_VALUES)
        return super().construct_document(node)

    def flatten_mapping(self, node: Any) -> None:
        if node.merge is None:
            # ruamel.yaml looks for no repeated key beside a merge key, or within what that merges.
            own = [pair for pair in node.value if pair[0].tag != f"{_TAG}merge"]
            BaseConstructor.construct_mapping(self, MappingNode(node.tag, own))
        super().flatten_mapping(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, OverflowError):
            raise _refusal(f"{node.value!r:.60} cannot be read as {node.tag.removeprefix(_TAG)}", node) from None


def _count_values(node: Any, level: int, room: int) -> int:
    """With aliases written out. It stops at a limit, so an alias inside the value that it names does too."""
    count = 1
    if not isinstance(node, ScalarNode):
        if level == MAX_NESTING:
            raise _refusal(f"its aliases nest past the limit of {MAX_NESTING} levels, or stand inside the value", node)
        for child in [half for pair in node.value for half in pair] if isinstance(node, MappingNode) else node.value:
            if (count := count + _count_values(child, level + 1, room - count)) > room:
                raise _refusal(f"with its aliases it passes the limit of {MAX_YAML_VALUES:,} values", node)
    return count


def _refusal(problem: str, node: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
