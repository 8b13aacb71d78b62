"""JSON and YAML without repeated keys or endless nesting, and the files that hold one such value, as a config does."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from care_eval.errors import UserError
from care_eval.records.files import format_suffix, read_pieces

MAX_NESTING = 100
_MAX_JSON_CHARACTERS, _MAX_YAML_CHARACTERS, _MAX_YAML_VALUES = 2**26, 2**20, 1_000_000
_TOO_DEEP = f"nesting passes the limit of {MAX_NESTING} levels"

_TAG = "tag:yaml.org,2002:"
# Snakemake takes yes and no for booleans. A date stays text, and so does a digest such as 4186032957e20315, which
# PyYAML writes without quotes.
_UNLIKE_YAML_1_2 = re.compile(
    r"(?P<bool>[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)|(?P<float>[-+]?\.\d+[eE]\d{1,3})"
    r"|(?P<str>=|0\d{11,}|\d{7,}[eE]\d+|\d+[eE]\d{4,}|0o\d+|\d{4}-\d\d?-\d.*)"
)


def read_document(path: Path, as_typed: bool = False) -> object:
    """The value in a file: JSON if its name ends in .json or .json.gz, else YAML.

    `as_typed` gives numbers, and YAML's words such as `yes`, as the text that was written.
    """
    return _read_json(path, as_typed) if format_suffix(path) == ".json" else _read_yaml(path, as_typed)


def read_whole_text(path: Path, limit: int = _MAX_YAML_CHARACTERS) -> str:
    text = io.StringIO()
    for _, piece in read_pieces(path):
        text.write(piece)
        if text.tell() > limit:
            raise UserError(f"{path} passes the limit of {limit:,} characters for such a file. Check it, or split it.")
    return text.getvalue()


def _read_json(path: Path, as_typed: bool) -> object:
    text = read_whole_text(path, _MAX_JSON_CHARACTERS)
    try:
        value = STRICT_JSON.decode(text)
    except ValueError as error:
        place = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise UserError(f"{place} is not valid JSON: {json_fault(error)}. Mend it.") from None
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=str) if as_typed else value


def json_fault(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        # Python's message for an endless number goes on with advice for programmers.
        return str(error).partition("; use sys.")[0]
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0].strip()
    return f"{error.msg.removesuffix(' at')} at {found!r}" if found else error.msg


class _ShallowDecoder(json.JSONDecoder):
    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            value, end = super().raw_decode(s, idx)
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None
        # Counting the brackets is far quicker than walking the value, and clears nearly every row.
        if s.count("[", idx, end) + s.count("{", idx, end) > MAX_NESTING and _nests_deeper(value, MAX_NESTING):
            raise ValueError(_TOO_DEEP)
        return value, end


def _nests_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(child, levels - 1) for child in children)


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.60} is given twice")
    return mapping


#: It raises every fault as a ValueError, which `json_fault` puts into words.
STRICT_JSON = _ShallowDecoder(object_pairs_hook=_with_unique_keys)


def _read_yaml(path: Path, as_typed: bool) -> object:
    # Under this directive the seed 042 would be 34.
    text = re.sub(r"(?m)^%YAML 1\.1\b", "%YAML 1.2", read_whole_text(path))
    try:
        return _parse_yaml(text, as_typed)
    except MarkedYAMLError as error:
        index = error.problem_mark.index if error.problem_mark else 0
        cause = ", ".join(part for part in (error.context, error.problem) if part)[:200]
        if isinstance(error, MaxDepthExceededError):
            cause = _TOO_DEEP
        elif text[:index].endswith(":") and text.startswith(("[", "{"), index):
            cause = "a key's colon needs a space after it"
    except ReaderError as error:
        index, cause = error.position, "it holds a control character"
    except (AssertionError, TypeError) as error:
        # ruamel.yaml raises these for an unknown version of YAML, and for a key that holds keys.
        index, cause = 0, str(error) or "a key is given twice"
    line = len(re.findall(r"\r\n?|\n", text[:index])) + 1
    raise UserError(f"{path}, line {line} is not valid YAML: {cause}. Mend it.")


def _parse_yaml(text: str, as_typed: bool) -> object:
    """The nodes are checked, and their types corrected, before the safe loader makes values of them."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING + 1
    if (root := yaml.compose(text)) is None:
        return None
    written_out = list(islice(_nodes(root), _MAX_YAML_VALUES + 1))
    if len(written_out) > _MAX_YAML_VALUES:
        raise _refusal(f"with its aliases it passes the limit of {_MAX_YAML_VALUES:,} values", root)
    for node in dict.fromkeys(written_out):
        if isinstance(node, MappingNode):
            _require_unique_keys(node)
        elif isinstance(node, ScalarNode) and node.tag != f"{_TAG}merge":
            has_own_tag = "!" in text[node.start_mark.index : node.end_mark.index]
            if as_typed:
                node.tag = f"{_TAG}str"
            elif not node.style and not has_own_tag and (found := _UNLIKE_YAML_1_2.fullmatch(node.value)):
                node.tag = f"{_TAG}{found.lastgroup}"
            try:
                yaml.constructor.construct_object(node)
            except (ValueError, LookupError, OverflowError):
                kind = str(node.tag).removeprefix(_TAG)
                raise _refusal(f"{node.value!r:.60} cannot be read as {kind}", node) from None
    return yaml.constructor.construct_document(root)


def _nodes(node: Any, level: int = 0) -> Iterator[Any]:
    """The node and all within it, with aliases written out."""
    yield node
    if isinstance(node, ScalarNode):
        return
    if level == MAX_NESTING:
        raise _refusal(f"its aliases nest past the limit of {MAX_NESTING} levels, or stand inside the value", node)
    for child in chain(*node.value) if isinstance(node, MappingNode) else node.value:
        yield from _nodes(child, level + 1)


def _require_unique_keys(mapping: MappingNode) -> None:
    """ruamel.yaml looks for no repeated key beside a merge key, or within what that merges."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, ScalarNode):
            if (key.tag, key.value) in seen:
                raise _refusal(f"the key {key.value!r:.60} is given twice", key)
            seen.add((key.tag, key.value))


def _refusal(problem: str, node: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
