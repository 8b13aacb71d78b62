"""MATH500: math-verify's verdict, and the text match that older papers report."""

import re
import threading
from collections.abc import Sequence
from typing import Any

from care_eval.protocols.answers.questions import Doc, answer_texts, filled_text
from care_eval.records import Record
from care_eval.study.shards import ScoreShard

_SECONDS = 5


def read(records: Sequence[Record]) -> list[Doc]:
    docs = [{"problem": filled_text(record, "problem"), "answer": answer_texts(record)[0]} for record in records]
    return [doc | {"question": doc["problem"]} for doc in docs]


def mark(docs: Sequence[Doc], answers: Sequence[str], shard: ScoreShard) -> dict[str, list[float]]:
    pairs = [(doc["answer"], answer) for doc, answer in zip(docs, answers, strict=True)]
    given = [expressions(answer) for answer in answers]
    return {
        "score": [float(is_equal(gold, found)) for (gold, _), found in zip(pairs, given, strict=True)],
        "score_text": [float(_is_same_text(gold, answer)) for gold, answer in pairs],
        "unanswered": [float(not found) for found in given],
    }


def expressions(text: str) -> list[Any]:
    from math_verify import parse

    return list(parse(text, parsing_timeout=_time_limit()))


def gold_expressions(gold: str) -> list[Any]:
    """math-verify reads bare LaTeX as the last number in it."""
    gold = re.sub(r"^([+-]?[\d.]+)[eE]([+-]?\d+)$", r"\1 \\times 10^{\2}", gold)
    is_marked = re.search(r"\\boxed|(?<!\\)\\[(\[]", gold) or gold.replace("\\$", "").count("$") > 1
    return expressions(gold if is_marked else f"${gold}$")


def is_equal(gold: str, found: list[Any]) -> bool:
    from math_verify import verify

    return bool(verify(gold_expressions(gold), found, timeout_seconds=_time_limit()))


def _time_limit() -> Any:
    """It is kept by a signal, which only the main thread can get."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


def _is_same_text(gold: str, answer: str) -> bool:
    from lm_eval.tasks.hendrycks_math.utils import is_equiv, last_boxed_only_string, remove_boxed

    box = last_boxed_only_string(answer)
    try:
        return box is not None and bool(is_equiv(remove_boxed(box), gold))
    except AssertionError:
        # lm-eval's way to say that a box is malformed.
        return False
