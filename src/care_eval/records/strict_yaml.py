"""YAML 1.2 without repeated keys, endless nesting or aliases that multiply it."""

import re
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, VersionedResolver
from ruamel.yaml.constructor import BaseConstructor, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from care_eval.records.limits import MAX_NESTING, MAX_YAML_VALUES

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
