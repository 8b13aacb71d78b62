"""From a reply to the program that is run, and from its outcome to its marks."""

import ast
import re
import sys
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.metrics.sandbox import LACKS, PACKAGES, PASSED, TIMED_OUT
from care_eval.protocols.answers.code.snippets import Statement
from care_eval.protocols.answers.code.solutions import completion
from care_eval.records import Record

_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def tested_program(prompt: str, answer: str, name: str, test: str) -> str:
    """`prompt` is the code that the answer may continue, if any, and `name` the function that is asked for."""
    code = completion(prompt, answer, name, test)
    # Python takes these only at the top of a file.
    futures, code = "".join(_FUTURE.findall(code)), _FUTURE.sub("", code)
    return f"{futures}{prompt}{code}\n\n{test}\n"


def outcome_marks(outcomes: Sequence[str], answers: Sequence[str]) -> dict[str, list[float]]:
    return {
        "score": [float(outcome == PASSED) for outcome in outcomes],
        "timed_out": [float(outcome == TIMED_OUT) for outcome in outcomes],
        "missing_module": [float(outcome.startswith(LACKS)) for outcome in outcomes],
        "unanswered": [float(not answer.strip()) for answer in answers],
    }


def require_modules(record: Record, field: str, code: str) -> None:
    """Without them every answer would fail, and only after it was generated."""
    tree = Statement(code).tree
    for node in tree.body if tree else ():
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if lacking := {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, *PACKAGES}:
            raise UserError(
                f"{record.place}: {field} imports {min(lacking)}, but generated code can import only the standard "
                f"library and {', '.join(PACKAGES)}. Remove the import or the row."
            )
