"""What every config is made of: sections that refuse unknown keys, counts, temperatures and lists of levels."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic import model_validator as validator

from care_eval.errors import UserError, unknown_name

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


def unless_set(default: Any) -> Any:
    """A field that is left out of records at its default, so that those from before it keep their keys."""
    return Field(default, exclude_if=lambda value: value == default)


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
#: One value or a list of them, without repeats.
Levels = Annotated[
    tuple[T, ...],
    BeforeValidator(as_list),
    Field(min_length=1),
    AfterValidator(lambda levels: tuple(dict.fromkeys(levels))),
]
