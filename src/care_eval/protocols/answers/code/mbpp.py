"""MBPP pass@1: an answer's program, then the item's setup code and its three assertions."""

import ast
import re
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.protocols.answers.code.humaneval import outcome_marks
from care_eval.protocols.answers.code.snippets import between_fences
from care_eval.protocols.answers.questions import Doc, filled_text
from care_eval.records import Record
from care_eval.study.declarations.task import Executor

_DEFINED = re.compile(r"^[ \t]*(?:def|class)\s+(\w+)", re.MULTILINE)


def read(records: Sequence[Record]) -> list[Doc]:
    docs: list[Doc] = []
    for record in records:
        setup = record.text("test_setup_code") if "test_setup_code" in record.fields else ""
        tests = _assertions(record)
        each = {f"test_{number}": test for number, test in enumerate(tests)}
        docs.append({"text": filled_text(record, "text"), "test_list": tests, "test_setup_code": setup, **each})
    return docs


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    return outcome_marks(execute([program(doc, answer) for doc, answer in zip(docs, answers, strict=True)]), answers)


def program(doc: Doc, answer: str) -> str:
    """The setup code comes second, since it may use the answer's classes."""
    tests = "\n".join(doc["test_list"])
    return f"{_code(answer, tests)}\n{doc['test_setup_code']}\n{tests}\n"


def _code(answer: str, tests: str) -> str:
    """Between [BEGIN] and [DONE], and there the first part between fences that defines what the tests call."""
    code = answer.partition("[DONE]")[0].rpartition("[BEGIN]")[2]
    if code.strip().startswith("'") and not code.strip().startswith("'''"):
        code = code.strip()[1:].removesuffix("'")
    blocks, called = between_fences(code), set(re.findall(r"\w+", tests))
    return next((block for block in blocks if called & {*_DEFINED.findall(block)}), blocks[0]).lstrip()


def _assertions(record: Record) -> list[str]:
    tests = record.value("test_list")
    if isinstance(tests, str):
        # A table holds a list as its text.
        try:
            tests = ast.literal_eval(tests)
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            tests = None
    if not isinstance(tests, list) or not tests or not all(isinstance(each, str) and each.strip() for each in tests):
        raise UserError(f"{record.place}: test_list must be a list of assertions.")
    for each in tests:
        try:
            ast.parse(each)
        except (ValueError, SyntaxError):
            raise UserError(f"{record.place}: test_list has {each!r:.60}, which is no Python. Use JSONL.") from None
    return tests
