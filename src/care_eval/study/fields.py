"""What every config is made of: sections that refuse unknown keys, counts, temperatures and lists of levels."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic import model_validator as validator

from care_eval.errors import UserError, did_you_mean, unknown_name

T = TypeVar("T")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown_name("key", str(key), cls.model_fields)
        return given


class Spec(BaseModel):
    """A description that is handed to jobs, and stored beside their results, as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def about(default: Any, meaning: str, **bounds: Any) -> Any:
    """A field with its line in the manual and in the help. One that is required has `...` as its default."""
    return Field(default, description=meaning, **bounds)


def unless_set(default: Any, meaning: str | None = None, **bounds: Any) -> Any:
    """A field that is left out of records at its default, so that those from before it keep their keys."""
    return Field(default, description=meaning, exclude_if=lambda value: value == default, **bounds)


def as_list(given: Any) -> list[Any]:
    """A list may be given as its one value."""
    return list(given) if isinstance(given, list | tuple) else [given]


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise UserError(f"A number is needed, not {str(value).lower()}.")
    return value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Natural = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, lt=2**63)]
# Adding 0.0 turns -0.0 into 0.0, which would otherwise be a cell of its own.
Temperature = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0), AfterValidator(lambda t: t + 0.0)]
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
#: One value or a list of them, without repeats.
Levels = Annotated[
    tuple[T, ...],
    BeforeValidator(as_list),
    Field(min_length=1),
    AfterValidator(lambda levels: tuple(dict.fromkeys(levels))),
]


def describe_mistake(error: ValidationError, where: str = "") -> str:
    """The first mistake in one line: where it is and what is wrong."""
    mistake = error.errors()[0]
    where = where or ".".join(str(part) for part in mistake["loc"])
    context, given = mistake.get("ctx", {}), mistake["input"]
    if context.get("error") is not None:
        what = str(context["error"])
    elif mistake["type"] == "missing":
        what = "This key is missing. Add it."
    else:
        choices = re.findall(r"'([^']*)'", context["expected"]) if mistake["type"] == "literal_error" else []
        what = f"{mistake['msg']}, but it is {given!r:.200}.{did_you_mean(str(given), choices)}"
    return f"{where}: {what}" if where else what
