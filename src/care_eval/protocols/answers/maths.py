"""MATH500: math-verify's verdict, and the text match that older papers report."""

from collections.abc import Sequence

from care_eval.protocols.answers.expressions import published_verdict, verdict_marks
from care_eval.protocols.answers.questions import Doc, answer_texts, filled_text
from care_eval.records import Record
from care_eval.study.shards import ScoreShard


def read(records: Sequence[Record]) -> list[Doc]:
    docs = [{"problem": filled_text(record, "problem"), "answer": answer_texts(record)[0]} for record in records]
    return [doc | {"question": doc["problem"]} for doc in docs]


def mark(docs: Sequence[Doc], answers: Sequence[str], shard: ScoreShard) -> dict[str, list[float]]:
    pairs = [(doc["answer"], answer) for doc, answer in zip(docs, answers, strict=True)]
    texts = [float(_is_same_text(*pair)) for pair in pairs]
    return verdict_marks([published_verdict(*pair) for pair in pairs]) | {"score_text": texts}


def _is_same_text(gold: str, answer: str) -> bool:
    from lm_eval.tasks.hendrycks_math.utils import is_equiv, last_boxed_only_string, remove_boxed

    box = last_boxed_only_string(answer)
    try:
        return box is not None and bool(is_equiv(remove_boxed(box), gold))
    except AssertionError:
        # lm-eval's way to say that a box is malformed.
        return False
