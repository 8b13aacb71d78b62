"""GSM8K with four worked examples: lm-eval's prompt and scorers, and a numeric match beside them."""

from collections.abc import Sequence
from decimal import Decimal

from care_eval.errors import UserError
from care_eval.plugins.lm_eval_tasks import task_config
from care_eval.protocols.answers.harness import exact_matches, render
from care_eval.protocols.answers.numbers import final_number
from care_eval.protocols.answers.questions import Doc, Question, filled_text
from care_eval.protocols.answers.replies import until
from care_eval.records import Record
from care_eval.study.declarations.task import Executor


def read(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if "####" not in record.text("answer") or final_number(record.text("answer")) is None:
            raise UserError(f"{record.place}: answer must end with #### and a number, as GSM8K's do.")
    return [{name: filled_text(record, name) for name in ("question", "answer")} for record in records]


def ask(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    config = task_config("gsm8k", "gsm8k")
    worked = (f"{render(config['doc_to_text'], shot)} {render(config['doc_to_target'], shot)}" for shot in shots)
    return Question("\n\n".join([*worked, render(config["doc_to_text"], doc)]))


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    config = task_config("gsm8k", "gsm8k")
    theirs = exact_matches(config, docs, answers)
    numbers = [_value(until(answer, config["generation_kwargs"]["until"])) for answer in answers]
    return {
        "score": theirs["flexible-extract"],
        "score_strict": theirs["strict-match"],
        "score_numeric": [float(n == _value(doc["answer"])) for n, doc in zip(numbers, docs, strict=True)],
        "unanswered": [float(number is None) for number in numbers],
    }


def _value(text: str) -> Decimal | None:
    return number.value if (number := final_number(text)) else None
