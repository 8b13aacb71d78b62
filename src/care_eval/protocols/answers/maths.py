"""GSM8K and MATH500: lm-eval's prompts and scorers, so that numbers compare with other papers, and fairer marks."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from care_eval.errors import UserError
from care_eval.plugins.lm_eval_tasks import task_config
from care_eval.protocols.answers.expressions import (
    as_written,
    parse_answer,
    published_verdict,
    spelt_one_way,
    verdict_marks,
)
from care_eval.protocols.answers.items import Doc, Question, ReadOut, answer_texts, filled_text, render
from care_eval.protocols.answers.numbers import final_number
from care_eval.protocols.answers.replies import until
from care_eval.records import Record
from care_eval.study.declarations.task import Executor
from care_eval.study.shards import ScoreShard

_GSM8K = task_config("gsm8k", "gsm8k")
_NOT_FOUND = "[invalid]"


def read_gsm8k(records: Sequence[Record]) -> list[Doc]:
    for record in records:
        if "####" not in record.text("answer") or final_number(record.text("answer")) is None:
            raise UserError(f"{record.place}: answer must end with #### and a number, as GSM8K's do.")
    return [{name: filled_text(record, name) for name in ("question", "answer")} for record in records]


def ask_gsm8k(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    worked = (f"{render(_GSM8K['doc_to_text'], shot)} {shot['answer']}" for shot in shots)
    return Question("\n\n".join([*worked, render(_GSM8K["doc_to_text"], doc)]))


def mark_gsm8k(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    """lm-eval's two scorers compare strings, so a comparison of numbers stands beside them."""
    from lm_eval.api.metrics import exact_match_hf_evaluate

    options = {k: v for k, v in _GSM8K["metric_list"][0].items() if k.startswith(("ignore_", "regexes_"))}
    marks = defaultdict(list)
    for doc, answer in zip(docs, answers, strict=True):
        for column, way in (("score", "flexible-extract"), ("score_strict", "strict-match")):
            result = exact_match_hf_evaluate([_filtered(answer, way)], [doc["answer"]], **options)
            marks[column].append(float(result["exact_match"]))
        number = _value(until(answer, _GSM8K["generation_kwargs"]["until"]))
        marks["score_numeric"].append(float(number == _value(doc["answer"])))
        marks["unanswered"].append(float(number is None))
    return marks


def extract_gsm8k(doc: Doc, answer: str, shard: ScoreShard) -> Decimal | None:
    return _value(answer)


def read_out_gsm8k(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    """What lm-eval's flexible-extract finds, since that decides `score`. It is not always what `extract` finds."""
    found = _filtered(answer, "flexible-extract")
    return None if found == _NOT_FOUND else found, doc["answer"].rpartition("####")[2].strip()


def _value(text: str) -> Decimal | None:
    return number.value if (number := final_number(text)) else None


def _filtered(answer: str, way: str) -> str:
    """What lm-eval's filter of that name takes from the answer."""
    from lm_eval.filters.extraction import RegexFilter

    step = next(each["filter"][0] for each in _GSM8K["filter_list"] if each["name"] == way)
    pattern = RegexFilter(step["regex_pattern"], step.get("group_select", 0), _NOT_FOUND)
    ((found,),) = pattern.apply([[until(answer, _GSM8K["generation_kwargs"]["until"])]], [])
    return str(found)


def read_math500(records: Sequence[Record]) -> list[Doc]:
    docs = [{"problem": filled_text(record, "problem"), "answer": answer_texts(record)[0]} for record in records]
    return [doc | {"question": doc["problem"]} for doc in docs]


def mark_math500(docs: Sequence[Doc], answers: Sequence[str], shard: ScoreShard) -> dict[str, list[float]]:
    """math-verify's verdict, and the text match that older papers report."""
    pairs = [(doc["answer"], answer) for doc, answer in zip(docs, answers, strict=True)]
    texts = [float(_is_same_text(*pair)) for pair in pairs]
    return verdict_marks([published_verdict(*pair) for pair in pairs]) | {"score_text": texts}


def extract_math500(doc: Doc, answer: str, shard: ScoreShard) -> str | None:
    return spelt_one_way(parse_answer(doc["answer"], answer))


def read_out_math500(doc: Doc, answer: str, shard: ScoreShard) -> ReadOut:
    return as_written(parse_answer(doc["answer"], answer)), doc["answer"]


def _is_same_text(gold: str, answer: str) -> bool:
    from lm_eval.tasks.hendrycks_math.utils import is_equiv, last_boxed_only_string, remove_boxed

    box = last_boxed_only_string(answer)
    try:
        return box is not None and bool(is_equiv(remove_boxed(box), gold))
    except AssertionError:
        # lm-eval's way to say that a box is malformed.
        return False
