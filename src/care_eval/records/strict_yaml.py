"""YAML without repeated keys, endless nesting or aliases that multiply it."""

import re
from typing import Any

import yaml

from care_eval.records.limits import MAX_NESTING, MAX_YAML_VALUES

_TAG = "tag:yaml.org,2002:"


def parse_yaml(text: str) -> Any:
    """Every fault is raised as a YAMLError."""
    return yaml.load(text, _Loader)


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._level = 0
        # Per finished node, its depth and its number of values once aliases are written out.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        if self._level > MAX_NESTING:
            raise _refusal(f"nesting passes the limit of {MAX_NESTING} levels", mark)
        self._level += 1
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        if not is_alias:
            self._measure(node)
            _refuse_repeated_keys(node)
        elif node not in self._extents:
            raise _refusal("an alias stands inside the value that it names", mark)
        return node

    def _measure(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode):
            self._extents[node] = (0, 1)
            return
        children = node.value if isinstance(node, yaml.SequenceNode) else [half for pair in node.value for half in pair]
        depth = 1 + max((self._extents[child][0] for child in children), default=0)
        values = 1 + sum(self._extents[child][1] for child in children)
        if depth > MAX_NESTING:
            raise _refusal(f"nesting passes the limit of {MAX_NESTING} levels", node.start_mark)
        if values > MAX_YAML_VALUES:
            raise _refusal(f"with its aliases it passes the limit of {MAX_YAML_VALUES:,} values", node.start_mark)
        self._extents[node] = (depth, values)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, OverflowError):
            kind = node.tag.removeprefix(_TAG)
            raise _refusal(f"{node.value!r:.60} cannot be read as {kind}", node.start_mark) from None


def _refuse_repeated_keys(node: yaml.Node) -> None:
    if not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
            if key.value in seen:
                raise _refusal(f"the key {key.value!r:.60} is given twice", key.start_mark)
            seen.add(key.value)


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int:
    """YAML 1.1 would read the seed 042 as 34."""
    return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else loader.construct_yaml_int(node)


# YAML 1.1 takes 1e-1 for text. The digits are few, so that a digest such as 4186032957e20315 stays text.
_EXPONENT_FORM = re.compile(r"[-+]?(\d{1,6}|\d+\.\d*|\.\d+)[eE][-+]?\d{1,3}$")
_Loader.add_implicit_resolver(f"{_TAG}float", _EXPONENT_FORM, list("-+.0123456789"))
_Loader.add_constructor(f"{_TAG}int", _whole_number)
# A date stays text, as it does in JSON.
_Loader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
