"""`care-eval paper`: the parts of a paper, from a run's tables."""

from argparse import Namespace
from typing import Any

from pydantic import ValidationError

from care_eval.api.results import load
from care_eval.errors import UserError
from care_eval.paper.parts import write_chosen
from care_eval.study.exhibits import Paper
from care_eval.study.fields import describe_mistake


def execute(arguments: Namespace) -> None:
    results, paper = load(arguments.outputs), _paper(arguments)
    print(*write_chosen(results.layout, results.record.name, paper, arguments.report), sep="\n")


def _paper(arguments: Namespace) -> Paper:
    where = {key: value.split("/") for key, value in _pairs(arguments.where, "where", first=True).items()}
    choice = {"strategies": arguments.strategy, "columns": arguments.columns, "where": where, "width": arguments.width}
    choice = {key: value for key, value in choice.items() if value}
    given: dict[str, Any] = {"names": _pairs(arguments.names, "names", first=False)}
    for kind, of in (("tables", arguments.table), ("figures", arguments.figure)):
        given[kind] = {arguments.into or of: {"of": of, **choice}} if of else {}
    if bool(arguments.table) == bool(arguments.figure) and (choice or arguments.into or arguments.table):
        raise UserError("Give either --table or --figure, for the other flags to apply to.")
    try:
        return Paper.model_validate(given)
    except ValidationError as error:
        raise UserError(describe_mistake(error)) from None


def _pairs(texts: list[str] | None, flag: str, first: bool) -> dict[str, str]:
    """Split at the `first` equals sign, or at the last: a strategy's settings have their own."""
    for text in (text for text in texts or () if "=" not in text):
        raise UserError(f"--{flag} takes KEY=VALUE, not {text!r}.")
    return dict((text.partition("=") if first else text.rpartition("="))[::2] for text in texts or ())
