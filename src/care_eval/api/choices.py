"""The choices of `care-eval paper`, as keywords."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from pydantic import ValidationError

from care_eval.errors import UserError, unknown_name
from care_eval.planning.options import Many, listed
from care_eval.study.exhibits import Cost, Paper
from care_eval.study.fields import describe_mistake


class Choices(TypedDict, total=False):
    strategy: Many[str] | None
    columns: Many[str] | None
    across: Many[str] | None
    cost: Cost | None
    #: By column, the value or the values to keep.
    where: Mapping[str, Any] | None
    width: Literal["page", "column"] | float | None
    names: Mapping[str, str] | None


def chosen_paper(table: str | None, figure: str | None, into: str | None, choices: Choices) -> Paper:
    """The same as the config's section `paper` would give."""
    for keyword in choices.keys() - Choices.__annotations__.keys():
        raise unknown_name("choice", keyword, Choices.__annotations__)
    choice: dict[str, Any] = {key: value for key, value in choices.items() if value is not None}
    given: dict[str, Any] = {"names": choice.pop("names", {})}
    if bool(table) == bool(figure) and (choice or into or table):
        raise UserError("Give either --table or --figure, for the other flags to apply to.")
    if "strategy" in choice:
        choice["strategies"] = listed(choice.pop("strategy"))
    for kind, of in (("tables", table), ("figures", figure)):
        given[kind] = {into or of: {"of": of, **choice}} if of else {}
    try:
        return Paper.model_validate(given)
    except ValidationError as error:
        raise UserError(describe_mistake(error)) from None
