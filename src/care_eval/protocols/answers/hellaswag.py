"""HellaSwag: lm-eval's queries and endings, ranked by likelihood or offered as a lettered choice."""

from collections.abc import Sequence

from care_eval.errors import UserError
from care_eval.protocols.answers.letters import LETTERS, choice_in
from care_eval.protocols.answers.questions import Doc, Question
from care_eval.records import Record
from care_eval.study.declarations.task import Executor


def read(records: Sequence[Record]) -> list[Doc]:
    from datasets import Dataset, disable_progress_bars
    from lm_eval.tasks.hellaswag.utils import process_docs

    rows = []
    for record in records:
        endings, label = record.value("endings"), str(record.value("label")).strip()
        if (
            not isinstance(endings, list)
            or len(endings) != len(LETTERS)
            or not all(isinstance(e, str) for e in endings)
        ):
            raise UserError(f"{record.place}: endings must be a list of four texts. Use JSON Lines or Parquet.")
        if label not in ("0", "1", "2", "3"):
            raise UserError(f"{record.place}: label must be 0 to 3, not {label!r:.20}. Use the validation split.")
        texts = {name: record.text(name) for name in ("activity_label", "ctx_a", "ctx_b")}
        rows.append({**texts, "endings": endings, "label": label})
    disable_progress_bars()
    return [{name: doc[name] for name in ("query", "choices", "gold")} for doc in process_docs(Dataset.from_list(rows))]


def ask(doc: Doc, shots: Sequence[Doc], chat: bool) -> Question:
    options = "".join(f"{letter}. {ending}\n" for letter, ending in zip(LETTERS, doc["choices"], strict=True))
    return Question(f"{doc['query']}\n\nWhich ending is the most plausible? Give its letter.\n{options}Answer:")


def mark(docs: Sequence[Doc], answers: Sequence[str], execute: Executor) -> dict[str, list[float]]:
    chosen = [choice_in(answer, doc["choices"]) for answer, doc in zip(answers, docs, strict=True)]
    return {
        "score": [float(choice == doc["gold"]) for choice, doc in zip(chosen, docs, strict=True)],
        "unanswered": [float(choice is None) for choice in chosen],
    }
