"""A user's file of questions, and the three ways to match an answer."""

import re
from collections.abc import Sequence
from decimal import Decimal
from unicodedata import normalize

from care_eval.errors import UserError
from care_eval.protocols.answers import maths
from care_eval.protocols.answers.items import check_items
from care_eval.protocols.answers.numbers import final_number
from care_eval.protocols.answers.questions import Doc, answer_texts, filled_text, whole_item
from care_eval.records import Record
from care_eval.records.record import MAYBE_THOUSANDS, decimal_mark
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard

_ONE_NUMBER = re.compile(r"[-+−]?[$€£]? ?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d+)?(?:/\d+)? ?[%€]?")
_EXPONENT = re.compile(r"[+-]?\d+(?:\.\d+)?[eE][+-]?\d{1,2}")
_DRESS = "\"'`*“”‘’ "


def read(records: Sequence[Record]) -> list[Doc]:
    docs = []
    for record in records:
        texts = answer_texts(record)
        known = {"question": filled_text(record, "question"), "_answer": texts[0], "_answers": texts}
        docs.append(whole_item(record) | known | {"_numbers": [_gold_number(text, record) for text in texts]})
    return docs


def check(shard: ScoreShard, store: StorePaths) -> None:
    _require_matchable(check_items(shard, store), shard)


def mark(docs: Sequence[Doc], answers: Sequence[str], shard: ScoreShard) -> dict[str, list[float]]:
    _require_matchable(docs, shard)
    marks: dict[str, list[float]] = {"score": [], "unanswered": []}
    for doc, answer in zip(docs, answers, strict=True):
        line = _plain(answer.strip().partition("\n")[0])
        is_same = line in map(_plain, doc["_answers"])
        if (match := _match(doc, shard)) == "math":
            found = maths.expressions(answer)
            is_right, is_given = any(maths.is_equal(gold, found) for gold in doc["_answers"]), bool(found)
        elif match == "numeric":
            number = final_number(answer)
            is_right, is_given = is_same or number in [*map(Decimal, doc["_numbers"])], number is not None
        else:
            is_right, is_given = is_same, bool(line)
        marks["score"].append(float(is_right and is_given))
        marks["unanswered"].append(float(not is_given))
    return marks


def _match(doc: Doc, shard: ScoreShard) -> str:
    return shard.scoring.match or ("exact" if None in doc["_numbers"] else "numeric")


def _plain(text: str) -> str:
    words = " ".join(normalize("NFKC", text).casefold().split())
    return words.strip(_DRESS).removesuffix(".").strip(_DRESS) or words


def _gold_number(text: str, record: Record) -> str | None:
    """None unless the answer has one plain reading as a number."""
    if MAYBE_THOUSANDS.fullmatch(text) and "," in (marks := set(record.decimal_marks())):
        return text.replace(",", ".") if marks == {","} and "," in text else None
    if decimal_mark(text) == "," and "," in record.decimal_marks():
        text = text.replace(",", ".")
    if _EXPONENT.fullmatch(text):
        return text
    number = final_number(text) if "####" in text or (len(text) < 200 and _ONE_NUMBER.fullmatch(text)) else None
    return None if number is None else str(number)


def _require_matchable(docs: Sequence[Doc], shard: ScoreShard) -> None:
    for doc in docs:
        whose = f"{shard.prompts.corpus.data}: the answer {doc['_answer']!r:.60} to {doc['question']!r:.60}"
        is_unclear = not shard.scoring.match and any(map(MAYBE_THOUSANDS.fullmatch, doc["_answers"]))
        if (shard.scoring.match == "numeric" or is_unclear) and None in doc["_numbers"]:
            raise UserError(f"{whose} is not plainly one number. Write it as in 1024.5, or use another --match.")
        if _match(doc, shard) == "exact" and any("\n" in text for text in doc["_answers"]):
            raise UserError(f"{whose} has several lines, and one is compared. Shorten it, or use --match numeric.")
