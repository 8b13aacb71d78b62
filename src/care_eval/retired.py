"""Names of earlier releases that the package no longer needs, derived from what took their place."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from care_eval.metrics import scorers
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.protocols.parallelbench import marks
from care_eval.study.declarations import resolve
from care_eval.study.declarations.strategy import Strategy
from care_eval.study.strategies import BEST_OF, STRATEGIES
from care_eval.study.tasks import TASKS

StrategyInfo = partial(Strategy, "")
_BUILDERS = {name: resolve(each.build) for name, each in STRATEGIES.items() if name != BEST_OF}
METHODS = {name: build for name, build in _BUILDERS.items() if name.startswith("pb_")}
ORDERS = {name: build() for name, build in _BUILDERS.items() if not STRATEGIES[name].remasks and name not in METHODS}
RULES = {name: build for name, build in _BUILDERS.items() if STRATEGIES[name].remasks and isinstance(build, type)}


@dataclass(frozen=True)
class TaskInfo:
    summary: str
    source: str
    revision: str | None
    files: str = ""
    last_rows: int | None = None
    joins_rows: bool = False
    kind: str = "prefix"
    split: str = "test"
    prompt_tokens: int = 0
    items: int | None = None
    has_shots: bool = False
    has_choices: bool = False
    runs_code: bool = False


#: Of HumanEval and HellaSwag.
SHOTS = 0


class Downstream:
    def __init__(self, task: AnswerTask) -> None:
        self._task, self.SHOTS = task, task.shots

    def read(self, records: Any) -> Any:
        return resolve(self._task.read)(records)

    def ask(self, doc: Any, shots: Any, chat: bool) -> Any:
        return self._task.question(doc, shots, chat)

    def mark(self, docs: Any, answers: Any, execute: Any) -> Any:
        return resolve(self._task.mark)(docs, answers, execute)


def downstream(task: str) -> Downstream:
    return Downstream(cast(AnswerTask, TASKS[task]))


class Scorers(scorers.Scorers):
    def grammar(self, address: str, texts: Any) -> Any:
        return marks.grammar_marks(self, address, texts)

    def bertscores(self, texts: Any, references: Any) -> Any:
        return marks.stored_bertscores(self, self._featurizer, texts, references)
