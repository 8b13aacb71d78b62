"""What a task with marked answers declares: a question per item, and marks for the answers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from care_eval.deferred import Function, deferred_imports
from care_eval.protocols.answers.items import Doc, Question, times_asked
from care_eval.study.declarations.task import Task

with deferred_imports():
    from care_eval.protocols.answers.marks import answer_scorer, answers_by_sample, results_of
    from care_eval.protocols.answers.prompts import ask_questions, check_items

if TYPE_CHECKING:
    from care_eval.records import Record
    from care_eval.study.specs import Corpus
    from care_eval.tasks.prompts import Prompt


# What a line break reads as, where a tokenizer has no token for it.
_UNKNOWN = re.compile(r"<unk>|\[UNK\]")


@dataclass(frozen=True, kw_only=True)
class AnswerTask(Task):
    #: (records) -> docs. Checks the fields, and keeps those that `ask` and `mark` need.
    read: Function
    #: (doc, worked examples, whether it goes into a chat template) -> Question. Not needed with a `template`.
    ask: Function | None = None
    # Unlike in a Task, it has no default.
    mark: Function = field()
    #: The fields that give the answer away, which a template may show only in worked examples.
    secret: tuple[str, ...] = ()
    check: Function | None = check_items
    prompts: Function = ask_questions
    scorer: Function = answer_scorer
    by_sample: Function = answers_by_sample
    results: Function | None = results_of
    prompt_tokens: int = 200
    holds_out: bool = True

    #: The title and the caption of its table.
    title: str = ""
    caption: str = ""
    #: The marks besides `score` that its table holds.
    further: tuple[str, ...] = ()
    #: Those of them that are printed, written as in `Shown.listed`.
    shown: str = ""

    def docs(self, records: Sequence["Record"], corpus: "Corpus") -> list[Doc]:
        return cast(list[Doc], self.read(records))

    def question(self, doc: Doc, shots: Sequence[Doc] = (), chat: bool = False) -> Question:
        if self.ask is None:
            raise TypeError(f"The task {self.name} needs an `ask` or a `template`.")
        return cast(Question, self.ask(doc, shots, chat))

    def leaks(self, prompts: Sequence["Prompt"]) -> int:
        if not self.shots:
            return 0
        asked = (times_asked(self.question(json.loads(p.reference)), _UNKNOWN.sub(" ", p.prefix)) for p in prompts)
        return sum(times > 1 for times in asked)
