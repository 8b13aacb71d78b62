"""Wording what pydantic found."""

import re

from pydantic import ValidationError

from care_eval.errors import did_you_mean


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
