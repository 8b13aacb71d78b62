"""Files that hold one value: configs and submissions."""

import io
import json
from pathlib import Path

from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from care_eval.errors import UserError
from care_eval.records.limits import MAX_JSON_DOCUMENT_CHARACTERS, MAX_NESTING, MAX_YAML_DOCUMENT_CHARACTERS
from care_eval.records.strict_json import describe_fault, parse_json
from care_eval.records.strict_yaml import parse_yaml
from care_eval.records.text import format_suffix, read_pieces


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
