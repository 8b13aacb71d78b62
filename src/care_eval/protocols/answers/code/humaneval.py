"""HumanEval pass@1: lm-eval's prompts, and programs that are run only in the sandbox."""

import ast
import re
import sys
from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.metrics.sandbox import LACKS, PACKAGES, PASSED, TIMED_OUT
from care_eval.protocols.answers.code.snippets import Statement
from care_eval.protocols.answers.code.solutions import completion
from care_eval.protocols.answers.harness import render, task_config
from care_eval.protocols.answers.questions import Doc, Question, filled_text
from care_eval.records import Record
from care_eval.study.declarations.task import Executor

_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def read(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if not record.text("entry_point").isidentifier():
            raise UserError(f"{record.place}: entry_point must be the name of a function.")
        for field in ("prompt", "test"):
            _require_modules(record, field)
    return [{name: filled_text(record, name) for name in ("prompt", "test", "entry_point")} for record in records]


def ask(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    config = task_config("humaneval", "humaneval_instruct" if chat else "humaneval")
    return Question(render(config["doc_to_text"], doc), render(config.get("gen_prefix", ""), doc))


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    return outcome_marks(execute([program(doc, answer) for doc, answer in zip(docs, answers, strict=True)]), answers)


def outcome_marks(outcomes: Sequence[str], answers: Sequence[str]) -> dict[str, list[float]]:
    return {
        "score": [float(outcome == PASSED) for outcome in outcomes],
        "timed_out": [float(outcome == TIMED_OUT) for outcome in outcomes],
        "missing_module": [float(outcome.startswith(LACKS)) for outcome in outcomes],
        "unanswered": [float(not answer.strip()) for answer in answers],
    }


def program(doc: Doc, answer: str) -> str:
    code = completion(doc["prompt"], answer, doc["entry_point"], doc["test"])
    # Python takes these only at the top of a file.
    futures, code = "".join(_FUTURE.findall(code)), _FUTURE.sub("", code)
    return f"{futures}{doc['prompt']}{code}\n\n{doc['test']}\n\ncheck({doc['entry_point']})\n"


def solution(answer: str, entry_point: str) -> str:
    """What follows a prompt that has only the function's signature and docstring."""
    return completion(f'def {entry_point}():\n    """"""\n', answer, entry_point)


def _require_modules(record: Record, field: str) -> None:
    """Without them every answer would fail, and only after it was generated."""
    tree = Statement(record.text(field)).tree
    for node in tree.body if tree else ():
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if lacking := {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, *PACKAGES}:
            raise UserError(
                f"{record.place}: {field} imports {min(lacking)}, but generated code can import only the standard "
                f"library and {', '.join(PACKAGES)}. Remove the import or the row."
            )
