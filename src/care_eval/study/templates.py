"""A prompt template: the wording round an item, its worked examples, the answer's opening and its stop strings."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ValidationError
from pydantic import model_validator as validator

from care_eval.errors import UserError, did_you_mean
from care_eval.records.documents import read_document, read_whole_text
from care_eval.records.record import field_name
from care_eval.study.fields import Natural, Section, Texts, about, describe_mistake
from care_eval.study.keys import digest

#: Among a grid's templates, the task's own prompt.
DEFAULT = "default"
MAX_SHOTS = 100
# {{field}} or {{field[2]}}. Other braces are text, as LaTeX needs.
_PLACEHOLDER = re.compile(r"\{\{ *([^\W\d][\w -]{0,99}?)(?:\[(\d{1,4})\])? *\}\}")


class Message(Section):
    role: Literal["system", "user", "assistant"]
    content: str


class Template(Section):
    """The wording of a benchmark's prompts."""

    name: str = about(..., "What tables call it (default: the file's name).", min_length=1, max_length=100)
    source: str = about("", "Where it comes from.")
    messages: tuple[Message, ...] = about(..., "Turns with `role` and `content`; or `prompt: TEXT`.", min_length=1)
    prefill: str = about("", "The answer's given opening.")
    stop: Texts = about((), "Strings that end an answer.")
    shots: Natural = about(0, "How many worked examples.", le=MAX_SHOTS)
    shot_answer: str = about(" {{answer}}", "The answer in a worked example.")
    examples: tuple[dict[str, Any], ...] = about((), "The worked examples (default: from `--shots` or the task).")
    random_shots: bool = about(False, "Draw examples for each item.")
    shots_as_turns: bool = about(False, "Give examples as chat turns.")

    @validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        given = dict(given)
        if "prompt" in given:
            if "messages" in given:
                raise UserError("Give prompt or messages, and not both.")
            given["messages"] = [{"role": "user", "content": given.pop("prompt")}]
        if isinstance(given.get("examples"), list | tuple):
            given.setdefault("shots", len(given["examples"]))
        return given

    @validator(mode="after")
    def _consistent(self) -> Self:
        roles = [message.role for message in self.messages]
        if roles[0] == "system":
            del roles[0]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            raise UserError("After a system message, if any, user and assistant take turns, and the user has the last.")
        if not self.placeholders:
            raise UserError("It has no placeholder, so all items would get one prompt. Add one, as in {{question}}.")
        if self.examples and self.shots > len(self.examples):
            raise UserError(f"It has {len(self.examples)} examples, and asks for {self.shots} shots. Add some.")
        return self

    def __hash__(self) -> int:
        # The usual hash would fail on its examples, which are dicts.
        return hash(self.key)

    @property
    def key(self) -> str:
        """A hash of all that shapes the prompts. Stop strings change only the marks."""
        return digest(self.model_dump(mode="json", exclude={"name", "source", "stop"}, exclude_defaults=True))

    @property
    def placeholders(self) -> set[str]:
        """The fields of the item itself that a prompt shows."""
        return _fields_in(*(message.content for message in self.messages), self.prefill)

    def filled(self, text: str, fields: Mapping[str, Any], place: str) -> str:
        """Fills all placeholders in one sweep, so that braces in an item stay text. A list gets a line per value."""

        def value_of(found: re.Match[str]) -> str:
            name, lacks = field_name(found[1]), f"The template {self.name} has {found[0]}, but {place}"
            if name not in fields:
                known, guess = ", ".join(fields)[:200], did_you_mean(name, fields)
                raise UserError(f"{lacks} has no such field (it has: {known}).{guess}")
            value = fields[name]
            if found[2] is not None:
                if not isinstance(value, list) or int(found[2]) >= len(value):
                    raise UserError(f"{lacks} has no list that long in {name}.")
                value = value[int(found[2])]
            return "\n".join(map(str, value)) if isinstance(value, list) else _as_text(value)

        return _PLACEHOLDER.sub(value_of, text)


def _as_text(value: Any) -> str:
    return "" if value is None else str(value)


def _fields_in(*texts: str) -> set[str]:
    return {field_name(found[1]) for text in texts for found in _PLACEHOLDER.finditer(text)}


def read_template(path: Path) -> Template:
    """Reads YAML or JSON, or a .txt file that is the prompt itself. What was typed stays as typed."""
    if not path.is_file():
        raise UserError(f"The template {path} is no file, and no name from `care-eval list`. Check the path.")
    if path.suffix.lower() == ".txt":
        # Editors hide the spaces that end a line or the file, and these would change the tokens.
        typed: Any = {"prompt": "\n".join(map(str.rstrip, re.split(r"\r\n?|\n", read_whole_text(path).rstrip())))}
        parsed = typed
    else:
        typed, parsed = read_document(path, as_typed=True), read_document(path)
    if not isinstance(typed, Mapping):
        raise UserError(f'{path} is no template. Give it keys, as in prompt: "Q: {{{{question}}}}".')
    if empty := [key for key in parsed if parsed[key] is None]:
        raise UserError(f"The template {path}: {empty[0]} has no value. Remove it, or put its text in quotes.")
    try:
        template = Template.model_validate({"name": path.stem, **typed})
    except ValidationError as error:
        raise UserError(f"The template {path}: {describe_mistake(error)}") from None
    shown = _fields_in(template.messages[-1].content, template.shot_answer) if template.shots else set()
    examples = []
    for number, (written, values) in enumerate(zip(template.examples, parsed.get("examples", ()), strict=True), 1):
        example = dict(zip(written, values.values(), strict=True))
        for name in (name for name in example if field_name(name) in shown):
            example[name] = _as_typed(example[name], written[name], f"The template {path}: {name} of example {number}")
        examples.append(example)
    return template.model_copy(update={"examples": tuple(examples)})


def _as_typed(value: Any, typed: Any, place: str) -> Any:
    """A value that a prompt shows just as it was typed keeps its type, which is part of its stored cells' keys."""
    if isinstance(typed, dict):
        raise UserError(f"{place} is read as keys and values, and not as text. Put it in quotes.")
    if isinstance(typed, list):
        return [_as_typed(*pair, place) for pair in zip(value, typed, strict=True)]
    text = json.dumps(typed) if isinstance(typed, bool) else typed or ""
    return value if text == _as_text(value) else text
