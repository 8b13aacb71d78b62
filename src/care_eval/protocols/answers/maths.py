"""GSM8K and MATH500: lm-eval's prompts and scorers, so that numbers compare with other papers, and fairer marks."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from care_eval.errors import UserError
from care_eval.plugins.lm_eval_tasks import task_config
from care_eval.protocols.answers.expressions import published_text, published_value, published_verdict, verdict_marks
from care_eval.protocols.answers.items import Doc, Question, ReadOut, answer_texts, filled_text, render
from care_eval.protocols.answers.numbers import final_number
from care_eval.protocols.answers.replies import until
from care_eval.records import Record
from care_eval.study.declarations.task import Executor
from care_eval.study.shards import ScoreShard


def read_gsm8k(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if "####" not in record.text("answer") or final_number(record.text("answer")) is None:
            raise UserError(f"{record.place}: answer must end with #### and a number, as GSM8K's do.")
    return [{name: filled_text(record, name) for name in ("question", "answer")} for record in records]


def ask_gsm8k(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    config = task_config("gsm8k", "gsm8k")
    worked = (f"{render(config['doc_to_text'], shot)} {render(config['doc_to_target'], shot)}" for shot in shots)
    return Question("\n\n".join([*worked, render(config["doc_to_text"], doc)]))


def mark_gsm8k(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    """lm-eval's two scorers compare strings, so a comparison of numbers stands beside them."""
    config = task_config("gsm8k", "gsm8k")
    theirs = _exact_matches(config, docs, answers)
    numbers = [_value(until(answer, config["generation_kwargs"]["until"])) for answer in answers]
    return {
        "score": theirs["flexible-extract"],
        "score_strict": theirs["strict-match"],
        "score_numeric": [float(n == _value(doc["answer"])) for n, doc in zip(numbers, docs, strict=True)],
        "unanswered": [float(number is None) for number in numbers],
    }


def extract_gsm8k(doc: Doc, answer: str, shard: ScoreShard) -> Decimal | None:
    return _value(answer)


def read_out_gsm8k(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    """What lm-eval's flexible-extract finds, since that decides `score`. It is not always what `extract` finds."""
    config = task_config("gsm8k", "gsm8k")
    (step, *_) = next(each["filter"] for each in config["filter_list"] if each["name"] == "flexible-extract")
    found = [
        each[0] for each in re.finditer(step["regex_pattern"], until(answer, config["generation_kwargs"]["until"]))
    ]
    return found[step["group_select"]] if found else None, doc["answer"].rpartition("####")[2].strip()


def _value(text: str) -> Decimal | None:
    return number.value if (number := final_number(text)) else None


def _exact_matches(config: Mapping[str, Any], docs: Sequence[Doc], texts: Sequence[str]) -> dict[str, list[float]]:
    """lm-eval's marks, under the name of each of the task's filters."""
    from lm_eval.api.instance import Instance
    from lm_eval.api.metrics import exact_match_hf_evaluate
    from lm_eval.filters import build_filter_ensemble

    stops, targets = config["generation_kwargs"]["until"], [render(config["doc_to_target"], doc) for doc in docs]
    requests = [
        Instance("generate_until", doc, (), 0, resps=[until(t, stops)]) for doc, t in zip(docs, texts, strict=True)
    ]
    options = {k: v for k, v in config["metric_list"][0].items() if k.startswith(("ignore_", "regexes_"))}
    scores = {}
    for each in config["filter_list"]:
        steps = [(step["function"], {k: v for k, v in step.items() if k != "function"}) for step in each["filter"]]
        build_filter_ensemble(each["name"], steps).apply(requests)
        scores[each["name"]] = [
            float(exact_match_hf_evaluate([request.filtered_resps[each["name"]]], [target], **options)["exact_match"])
            for request, target in zip(requests, targets, strict=True)
        ]
    return scores


def read_math500(records: Sequence[Record]) -> list[Doc]:
    docs = [{"problem": filled_text(record, "problem"), "answer": answer_texts(record)[0]} for record in records]
    return [doc | {"question": doc["problem"]} for doc in docs]


def mark_math500(docs: Sequence[Doc], answers: Sequence[str], shard: ScoreShard) -> dict[str, list[float]]:
    """math-verify's verdict, and the text match that older papers report."""
    pairs = [(doc["answer"], answer) for doc, answer in zip(docs, answers, strict=True)]
    texts = [float(_is_same_text(*pair)) for pair in pairs]
    return verdict_marks([published_verdict(*pair) for pair in pairs]) | {"score_text": texts}


def extract_math500(doc: Doc, answer: str, shard: ScoreShard) -> str | None:
    return published_value(doc["answer"], answer)


def read_out_math500(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    return published_text(doc["answer"], answer), doc["answer"]


def _is_same_text(gold: str, answer: str) -> bool:
    from lm_eval.tasks.hendrycks_math.utils import is_equiv, last_boxed_only_string, remove_boxed

    box = last_boxed_only_string(answer)
    try:
        return box is not None and bool(is_equiv(remove_boxed(box), gold))
    except AssertionError:
        # lm-eval's way to say that a box is malformed.
        return False
