"""HumanEval pass@1: lm-eval's prompts, and programs that are run only in the sandbox."""

import re
from collections.abc import Sequence
from textwrap import dedent

from care_eval.errors import UserError
from care_eval.records import Record
from care_eval.tasks.harness import render, task_config, until
from care_eval.tasks.questions import Doc, Executor, Question, filled_text

SHOTS = 0
_FENCED = re.compile(r"^[ \t]*```[\w+-]*[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_DEMONSTRATION = ("\nif __name__", "\nprint(", "\nassert ")


def read(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if not record.text("entry_point").isidentifier():
            raise UserError(f"{record.place}: entry_point must be the name of a function.")
    return [{name: filled_text(record, name) for name in ("prompt", "test", "entry_point")} for record in records]


def ask(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    config = task_config("humaneval", "humaneval_instruct" if chat else "humaneval")
    return Question(render(config["doc_to_text"], doc), render(config.get("gen_prefix", ""), doc))


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    outcomes = execute([program(doc, answer) for doc, answer in zip(docs, answers, strict=True)])
    return {
        "score": [float(outcome == "passed") for outcome in outcomes],
        "timed_out": [float(outcome == "timed out") for outcome in outcomes],
        "unanswered": [float(not answer.strip()) for answer in answers],
    }


def program(doc: Doc, answer: str) -> str:
    return f"{doc['prompt']}{solution(answer, doc['entry_point'])}\n\n{doc['test']}\n\ncheck({doc['entry_point']})\n"


def solution(answer: str, entry_point: str) -> str:
    """What follows the prompt: the function's body, or the whole function again, which then replaces it."""
    defines = re.compile(rf"^def\s+{entry_point}\s*\(", re.MULTILINE).search
    blocks = _FENCED.findall(answer)
    whole = next((block for block in map(dedent, blocks) if defines(block)), None)
    # One space before a word begins prose; code is indented further.
    if re.match(r"(?:[ \t]*\r?\n)*(?:\t| {2,})(?!```)\S", answer):
        code = answer
    elif whole is not None or (not blocks and defines(answer.lstrip())):
        return "\n" + until(whole or answer.lstrip(), ["\n```", *_DEMONSTRATION])
    else:
        code = next(iter(blocks), answer)
    return until(code, ["\n```", *task_config("humaneval", "humaneval")["generation_kwargs"]["until"]])
