"""HumanEval pass@1: lm-eval's prompts, and programs that are run only in the sandbox."""

from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.plugins.lm_eval_tasks import task_config
from care_eval.protocols.answers.code.programs import outcome_marks, require_modules, tested_program
from care_eval.protocols.answers.harness import render
from care_eval.protocols.answers.questions import Doc, Question, filled_text
from care_eval.records import Record
from care_eval.study.declarations.task import Executor


def read(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if not record.text("entry_point").isidentifier():
            raise UserError(f"{record.place}: entry_point must be the name of a function.")
        for field in ("prompt", "test"):
            require_modules(record, field, record.text(field))
    return [{name: filled_text(record, name) for name in ("prompt", "test", "entry_point")} for record in records]


def ask(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    config = task_config("humaneval", "humaneval_instruct" if chat else "humaneval")
    return Question(render(config["doc_to_text"], doc), render(config.get("gen_prefix", ""), doc))


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    return outcome_marks(execute([program(doc, answer) for doc, answer in zip(docs, answers, strict=True)]), answers)


def program(doc: Doc, answer: str) -> str:
    return tested_program(doc["prompt"], answer, doc["entry_point"], doc["test"]) + f"\ncheck({doc['entry_point']})\n"
