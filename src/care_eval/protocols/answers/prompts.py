"""From a task's items to its prompts. Its questions need no model, so their faults show before one is fetched."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice, tee
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from care_eval.errors import UserError
from care_eval.models.codec import Codec, as_plain_text
from care_eval.models.downloads import resolved_revision
from care_eval.protocols.answers.hellaswag import choice_tokens
from care_eval.protocols.answers.items import Doc, Question, answers_in_cell, bare, select_items, times_asked
from care_eval.protocols.answers.replies import after_thought
from care_eval.records import Record
from care_eval.records.record import as_record
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import Corpus, PromptSet
from care_eval.study.templates import Template
from care_eval.tasks.corpora import OpenCorpus, open_corpus
from care_eval.tasks.prompts import Prompt, Prompts

if TYPE_CHECKING:
    from care_eval.protocols.answers.questions import AnswerTask

#: lm-eval's seed, so that `random_shots` draws the examples that it would.
SHOT_SEED = 1234
_MOST_EXAMPLES = 100_000
# Where a larger share of the prompts is too long for the model, they are refused and not cut.
_MOST_CUT = 0.01

#: A worked example's question and answer.
Shot = tuple[str, str]
#: From whether the model has a chat template to each item and its question, by the item's number.
Asked = Callable[[bool], Mapping[int, tuple[Doc, Question]]]


class Items(NamedTuple):
    asked: Asked
    #: The revision of the data that they come from.
    revision: str
    notes: Sequence[str] = ()


def read_items(prompts: PromptSet, store: StorePaths) -> Items:
    task, corpus = cast("AnswerTask", prompts.corpus.info), open_corpus(prompts.corpus, store)
    records = select_items(corpus.records(), prompts.samples, prompts.corpus.data or task.name, prompts.part)
    docs = dict(zip(records, task.docs(list(records.values()), prompts.corpus), strict=True))
    if prompts.template:
        return Items(_templated(prompts.template, corpus, records, docs), corpus.revision, sorted(set(corpus.notes)))
    # The examples are read only as far as a copy of their iterator gets.
    examples, _ = tee(task.docs([record], prompts.corpus)[0] for record in (corpus.examples() if task.shots else ()))
    shots = {number: _shots(task, prompts.corpus, doc, copy(examples)) for number, doc in docs.items()}

    def asked(chat: bool) -> dict[int, tuple[Doc, Question]]:
        return {number: (doc, task.question(doc, shots[number], chat)) for number, doc in docs.items()}

    return Items(asked, corpus.revision, sorted(set(corpus.notes)))


def check_items(shard: ScoreShard, store: StorePaths) -> list[Doc]:
    return [doc for doc, _ in read_items(shard.prompts, store).asked(False).values()]


def _shots(task: "AnswerTask", corpus: Corpus, doc: Doc, examples: Iterable[Doc]) -> list[Doc]:
    """The first examples that do not ask the item's own question, with whatever answer."""
    others = (
        example for example in examples if times_asked(task.question(doc), task.question(doc, [example]).text) == 1
    )
    shots = list(islice(others, task.shots))
    if len(shots) < task.shots:
        raise _too_few_examples(corpus, task.shots)
    return shots


def _too_few_examples(corpus: Corpus, shots: int) -> UserError:
    source = corpus.shots or corpus.data or corpus.task
    return UserError(
        f"{source} has too few rows for {shots} worked examples besides an item's own. Give more with --shots."
    )


def _templated(template: Template, corpus: OpenCorpus, records: Mapping[int, Record], docs: Mapping[int, Doc]) -> Asked:
    task = cast("AnswerTask", corpus.corpus.info)
    if secrets := template.placeholders & {*task.secret}:
        raise UserError(f"The template {template.name} shows each item's own {min(secrets)}. Move it to shot_answer.")
    shots_for, parts = _shot_chooser(template, corpus, max(records)), {}
    for number, record in records.items():
        texts = [*(message.content for message in template.messages), template.prefill]
        *messages, prefill = (template.filled(text, _fields(record, docs[number]), record.place) for text in texts)
        parts[number] = messages, shots_for(number, messages[-1]), prefill
    return lambda chat: {number: (docs[number], _question(template, *parts[number], chat)) for number in records}


def _fields(record: Record, doc: Doc) -> dict[str, Any]:
    return record.fields | doc | {name: doc[f"_{name}"] for name in ("prompt", "answer") if f"_{name}" in doc}


def _example_fields(record: Record, corpus: Corpus) -> dict[str, Any]:
    """Where an example has several right answers, the first is shown."""
    doc = cast("AnswerTask", corpus.info).docs([record], corpus)[0]
    listed = answers_in_cell(doc.get("_answer", ""), corpus.shots or corpus.data)
    return _fields(record, doc | {"_answer": listed[0]} if listed else doc)


def _question(template: Template, messages: list[str], shots: list[Shot], prefill: str, chat: bool) -> Question:
    system = ""
    if template.messages[0].role == "system":
        system, *messages = messages
    *earlier, question = messages
    turns = list(zip(earlier[::2], earlier[1::2], strict=True))
    if chat and template.shots_as_turns:
        turns += [(asked, answer.removeprefix(" ")) for asked, answer in shots]
    else:
        question = "\n\n".join([*map("".join, shots), question])
    if chat:
        return Question(question, prefill, tuple(turns), system)
    plain = as_plain_text(question + prefill, turns)
    return Question(f"{system}\n\n{plain}" if system else plain)


def _shot_chooser(template: Template, corpus: OpenCorpus, last_item: int) -> Callable[[int, str], list[Shot]]:
    """Gives an item's worked examples from its number and its question, which none of them asks."""
    if not template.shots:
        return lambda number, question: []
    given = [as_record(f"its example {n}", each) for n, each in enumerate(template.examples, start=1)]
    pool = given or list(islice(corpus.examples(), _MOST_EXAMPLES))
    # One generator goes through the items in the file's order, whichever of them are used.
    draw, count = Random(SHOT_SEED), min(template.shots, len(pool))
    drawn = [draw.sample(range(len(pool)), count) for _ in range(last_item + 1)] if template.random_shots else []

    @cache
    def shot(index: int) -> Shot:
        record = pool[index]
        fields = record.fields if given else _example_fields(record, corpus.corpus)
        asked, answer = template.messages[-1].content, template.shot_answer
        return template.filled(asked, fields, record.place), template.filled(answer, fields, record.place)

    def choose(number: int, question: str) -> list[Shot]:
        first = drawn[number] if drawn else []
        order = chain(first, (index for index in range(len(pool)) if index not in first))
        shots = list(islice((each for each in map(shot, order) if bare(each[0]) != bare(question)), template.shots))
        # An item that is among a template's own examples, as in MBPP's whole file, goes without that one.
        if len(shots) < template.shots and not given:
            raise _too_few_examples(corpus.corpus, template.shots)
        return shots

    return choose


def ask_questions(prompts: PromptSet, store: StorePaths) -> Prompts:
    return encode_questions(prompts, store, read_items(prompts, store))


def encode_questions(prompts: PromptSet, store: StorePaths, items: Items) -> Prompts:
    """A prompt's `reference` is its item as JSON."""
    # It needs torch, so it is imported only once the items have proved sound.
    from care_eval.models.generators import open_model

    model = open_model(prompts.model, store)
    made, codec = [], model.codec
    for number, (doc, question) in items.asked(model.uses_chat).items():
        if model.uses_chat:
            chat = codec.encode_chat(question.text, prompts.model.chat_format, question.turns, question.system)
            ids = chat + codec.encode(after_thought(codec.decode(chat), question.opening))
        else:
            ids = codec.encode(as_plain_text(question.text, question.turns))
        choices = choice_tokens(doc, codec) if prompts.corpus.info.has_choices else {}
        made.append(Prompt(number, codec.decode(ids), ids, json.dumps(doc | choices), []))
    made = _with_outliers_cut(made, codec, partial(model.require_room, generate_tokens=prompts.generate_tokens))
    longest = max(len(prompt.prefix_ids) for prompt in made)
    excess = (
        f"{prompts.corpus.task} has a prompt of {longest} tokens, and {prompts.generate_tokens} are generated. "
        "Lower generate_tokens, or use a model with a longer context"
    )
    model.require_room(longest, prompts.generate_tokens, excess)
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": items.revision}
    return Prompts(made, [], revisions, notes=list(items.notes))


def _with_outliers_cut(made: list[Prompt], codec: Codec, require_room: Callable[[int], None]) -> list[Prompt]:
    """A few overlong prompts keep their end, as in lm-eval, so that MBPP's one huge item does not cost the task."""

    def is_too_long(tokens: int) -> bool:
        try:
            require_room(tokens)
        except UserError:
            return True
        return False

    def cut(prompt: Prompt) -> Prompt:
        ids, doc = prompt.prefix_ids[-room:], json.loads(prompt.reference) | {"_is_cut": True}
        return replace(prompt, prefix=codec.decode(ids), prefix_ids=ids, reference=json.dumps(doc))

    room = bisect_left(range(1, max(len(prompt.prefix_ids) for prompt in made) + 1), True, key=is_too_long)
    if sum(len(prompt.prefix_ids) > room for prompt in made) > len(made) * _MOST_CUT:
        return made
    return [cut(prompt) if len(prompt.prefix_ids) > room else prompt for prompt in made]
