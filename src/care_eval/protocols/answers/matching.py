"""A user's file of questions, and the three ways to match an answer."""

import re
from collections.abc import Hashable, Sequence
from decimal import Decimal
from unicodedata import normalize

from care_eval.errors import UserError
from care_eval.protocols.answers import expressions
from care_eval.protocols.answers.expressions import Verdict, parse_answer_strictly, strict_verdict, verdict_marks
from care_eval.protocols.answers.items import Doc, ReadOut, answer_texts, answers_in_cell, filled_text, whole_item
from care_eval.protocols.answers.numbers import Number, final_number, only_number
from care_eval.protocols.answers.prompts import check_items
from care_eval.records import Record
from care_eval.records.record import MAYBE_THOUSANDS, decimal_mark
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard

# Such as -$1,024.50, 3/4 or 25%.
_ONE_NUMBER = re.compile(r"[-+−]?[$€£]? ?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d+)?(?:/\d+)? ?[%€]?")
_EXPONENT = re.compile(r"[+-]?\d+(?:\.\d+)?[eE][+-]?\d{1,2}")
# Such as 1,024, but neither a longer list nor the point (1,024).
_THOUSANDS = re.compile(r"(?<![\d,.(\[])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_COLLECTION = re.compile(r"""\[.*\]|\{['"].*\}""", re.DOTALL)
_DRESS = "\"'`*“”‘ "

_TRUTHS = {"yes": True, "no": False, "true": True, "false": False}
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
# A yes or no counts only as a clause of its own, unlike the no of "no one knows" or "no. 5".
_CLAUSE_END = r"[,.;:!}<](?! ?\d)| [-–(]| ?—| (?:it|they|he|she|there)\b| *$"
_TRUTH = rf"(?m:\b(yes|no|true|false)(?=[*\"]*(?:{_CLAUSE_END})))"
_ANSWER_IS = r"\banswer(?: is|\**:)|<answer>|\\boxed\{"
_STATED_TRUTH = re.compile(rf"(?:{_ANSWER_IS})(?:[\s:*\"]|\\text\w*\{{)*{_TRUTH}")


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
    verdicts = []
    for doc, answer in zip(docs, answers, strict=True):
        each = [_verdict(gold, number, answer, shard.scoring.match) for gold, number in _golds(doc, shard)]
        verdicts.append(max(each, key=lambda verdict: (verdict.is_right, verdict.is_unparsed, verdict.is_given)))
    return verdict_marks(verdicts)


def extract(doc: Doc, answer: str, shard: ScoreShard) -> Hashable:
    """What `_verdict` compares. The first right answer says only what kind of result is asked for."""
    (gold, number), match = _golds(doc, shard)[0], shard.scoring.match
    if _plain(gold) in _TRUTHS and (truth := _truth(answer)) is not None:
        return truth
    if match == "math":
        # An answer may leave its unit out.
        return expressions.spelt_one_way(expressions.without_unit(parse_answer_strictly(gold, answer)))
    if match == "exact" or number is None:
        return _first_line(answer) or None
    return found.value if (found := final_number(answer)) else None


def read_out(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    found, golds = extract(doc, answer, shard), doc["_answers"]
    if isinstance(found, bool):
        found = _plain(golds[0]) if found == _TRUTHS[_plain(golds[0])] else _OPPOSITES[_plain(golds[0])]
    elif isinstance(found, Decimal):
        found = str(found)
    elif shard.scoring.match == "math":
        found = expressions.as_written(parse_answer_strictly(golds[0], answer))
    return found, golds if len(golds) > 1 else golds[0]


def whole_answer(doc: Doc, answer: str, shard: ScoreShard) -> Hashable:
    """Its value if it is a number, and else its words."""
    words = _plain(answer)
    return number.value if (number := only_number(words)) else words or None


def _golds(doc: Doc, shard: ScoreShard) -> list[tuple[str, Number | None]]:
    """Each right answer, with its value if it is a number. Stored items are as they were read, so this comes late."""
    golds = dict(zip(doc["_answers"], doc["_numbers"], strict=True))
    for text in answers_in_cell(doc["_answer"], shard.prompts.corpus.data):
        golds[text] = str(number.value) if (number := only_number(text)) else None
    return [(text, _gold_value(text, stored)) for text, stored in golds.items()]


def _gold_value(text: str, stored: str | None) -> Number | None:
    if stored is not None:
        return Number(Decimal(stored), text.endswith("%"))
    return None if MAYBE_THOUSANDS.fullmatch(text) else only_number(text)


def _verdict(gold: str, number: Number | None, answer: str, match: str | None) -> Verdict:
    line = _first_line(answer)
    if line and line == _plain(gold) and (match != "math" or gold.strip() in answer or gold.isalpha()):
        return Verdict(True, True)
    if _plain(gold) in _TRUTHS and (truth := _truth(answer)) is not None:
        return Verdict(truth == _TRUTHS[_plain(gold)], True)
    if match == "math":
        return strict_verdict(gold, answer)
    if match == "exact" or number is None:
        return Verdict(False, bool(line))
    found = final_number(answer)
    return Verdict(found is not None and found.equals(number), found is not None)


def _first_line(answer: str) -> str:
    return _plain(answer.strip().partition("\n")[0])


def _plain(text: str) -> str:
    words = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), normalize("NFKC", text))
    words = " ".join(words.casefold().replace("’", "'").split())
    return words.strip(_DRESS).removesuffix(".").strip(_DRESS) or words


def _truth(answer: str) -> bool | None:
    """The yes, no, true or false that it opens with, unless that line takes it back; else the last it states."""
    line = _first_line(answer)
    opening = re.match(_TRUTH, line)
    if opening and _OPPOSITES[opening[1]] not in re.findall(_TRUTH, line):
        return _TRUTHS[opening[1]]
    stated = _STATED_TRUTH.findall(answer.casefold())
    return _TRUTHS[stated[-1]] if stated else None


def _gold_number(text: str, record: Record) -> str | None:
    """None unless it has one plain reading. It is a part of stored prompts, so further forms go in `_gold_value`."""
    if MAYBE_THOUSANDS.fullmatch(text) and "," in (marks := set(record.decimal_marks())):
        return text.replace(",", ".") if marks == {","} and "," in text else None
    if decimal_mark(text) == "," and "," in record.decimal_marks():
        text = text.replace(",", ".")
    if _EXPONENT.fullmatch(text):
        return text
    number = final_number(text) if "####" in text or (len(text) < 200 and _ONE_NUMBER.fullmatch(text)) else None
    return None if number is None else str(number.value)


def _require_matchable(docs: Sequence[Doc], shard: ScoreShard) -> None:
    match, data = shard.scoring.match, shard.prompts.corpus.data
    cells = [doc["_answer"] for doc in docs if not answers_in_cell(doc["_answer"], data)]
    if not match and cells and all(_COLLECTION.fullmatch(doc["_answer"]) for doc in docs):
        raise UserError(
            f"{data}: the answer {cells[0]!r:.60} could be a list of right answers, or one answer. For the first, save "
            'it as a list in JSON Lines, as in "answer": ["4", "four"]. For the second, give --match exact or math.'
        )
    for doc in docs:
        whose, golds = f"{data}: the answer {doc['_answer']!r:.60} to {doc['question']!r:.60}", _golds(doc, shard)
        texts = [text for text, number in golds if number is None]
        is_unclear = not match and any(map(MAYBE_THOUSANDS.fullmatch, texts))
        if is_unclear or (match == "numeric" and len(texts) == len(golds)):
            raise UserError(f"{whose} is not plainly one number. Write it as in 1024.5, or use another --match.")
        lines = [text for text, number in golds if match == "exact" or (not match and number is None)]
        if any("\n" in text for text in lines) and not answers_in_cell(doc["_answer"], data):
            raise UserError(f"{whose} has several lines, and one is compared. Shorten it, or use --match numeric.")
