"""From a task's items to its questions. No model is needed, so faults show before one is fetched."""

from collections.abc import Iterable, Sequence
from copy import copy
from itertools import islice, tee
from typing import NamedTuple, cast

from care_eval.errors import UserError
from care_eval.protocols.answers.questions import AnswerTask, Asked, Doc, Question, select_items, times_asked
from care_eval.protocols.answers.templating import templated
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import Corpus, PromptSet
from care_eval.tasks.corpora import open_corpus


class Items(NamedTuple):
    asked: Asked
    revision: str
    notes: Sequence[str] = ()


def read_items(prompts: PromptSet, store: StorePaths) -> Items:
    task, corpus = cast(AnswerTask, prompts.corpus.info), open_corpus(prompts.corpus, store)
    records = select_items(corpus.records(), prompts.samples, prompts.corpus.data or task.name, prompts.part)
    docs = dict(zip(records, task.docs(list(records.values()), prompts.corpus), strict=True))
    if prompts.template:
        return Items(templated(prompts.template, corpus, records, docs), corpus.revision, sorted(set(corpus.notes)))
    # The examples are read only as far as a copy of their iterator gets.
    examples, _ = tee(task.docs([record], prompts.corpus)[0] for record in (corpus.examples() if task.shots else ()))
    shots = {number: _shots(task, prompts.corpus, doc, copy(examples)) for number, doc in docs.items()}

    def asked(chat: bool) -> dict[int, tuple[Doc, Question]]:
        return {number: (doc, task.question(doc, shots[number], chat)) for number, doc in docs.items()}

    return Items(asked, corpus.revision, sorted(set(corpus.notes)))


def check_items(shard: ScoreShard, store: StorePaths) -> list[Doc]:
    return [doc for doc, _ in read_items(shard.prompts, store).asked(False).values()]


def _shots(task: AnswerTask, corpus: Corpus, doc: Doc, examples: Iterable[Doc]) -> list[Doc]:
    """The first examples that do not ask the item's own question, with whatever answer."""
    others = (example for example in examples if times_asked(task, doc, task.question(doc, [example]).text) == 1)
    shots = list(islice(others, task.shots))
    if len(shots) < task.shots:
        source = corpus.shots or corpus.data
        raise UserError(
            f"{source} has too few rows for {task.shots} worked examples besides an item's own. Give more with --shots."
        )
    return shots
