"""From a downstream task's items to its prompts."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import islice, tee
from typing import cast

from care_eval.errors import UserError
from care_eval.models.codec import Codec, as_plain_text
from care_eval.models.generators import open_model
from care_eval.models.loading.downloads import resolved_revision
from care_eval.protocols.answers.questions import AnswerTask, Doc, Question, select_items, times_asked
from care_eval.study.declarations import resolve
from care_eval.study.layout import StorePaths
from care_eval.study.specs import Corpus, PromptSet
from care_eval.tasks.corpora import open_corpus
from care_eval.tasks.prompts import Prompt, Prompts


def ask_questions(prompts: PromptSet, store: StorePaths) -> Prompts:
    task, corpus = cast(AnswerTask, prompts.corpus.info), open_corpus(prompts.corpus, store)
    items = select_items(corpus.records(), prompts.samples, prompts.corpus.data or task.name, prompts.part)
    read = resolve(task.read)
    # The examples are read only as far as a copy of their iterator gets.
    examples, _ = tee(read([record])[0] for record in (corpus.examples() if task.shots else ()))
    docs = dict(zip(items, read(list(items.values())), strict=True))
    shots = {number: _shots(task, prompts.corpus, doc, copy(examples)) for number, doc in docs.items()}

    def asked(chat: bool) -> dict[int, tuple[Doc, Question]]:
        return {number: (doc, task.question(doc, shots[number], chat)) for number, doc in docs.items()}

    return encode_questions(prompts, store, asked, corpus.revision, sorted(set(corpus.notes)))


def encode_questions(
    prompts: PromptSet,
    store: StorePaths,
    asked: Callable[[bool], Mapping[int, tuple[Doc, Question]]],
    revision: str,
    notes: Sequence[str] = (),
) -> Prompts:
    """`asked` is told whether the model has a chat template. A prompt's `reference` is its item as JSON."""
    model = open_model(prompts.model, store)
    made, codec = [], model.codec
    for number, (doc, question) in asked(model.uses_chat).items():
        if model.uses_chat:
            chat = codec.encode_chat(question.text, prompts.model.chat_format, question.turns)
            ids = chat + codec.encode(question.opening)
        else:
            ids = codec.encode(as_plain_text(question.text, question.turns))
        choices = _choices(doc, codec) if prompts.corpus.info.has_choices else {}
        made.append(Prompt(number, codec.decode(ids), ids, json.dumps(doc | choices), []))
    longest = max(len(prompt.prefix_ids) for prompt in made)
    excess = (
        f"{prompts.corpus.task} has a prompt of {longest} tokens, and {prompts.generate_tokens} are generated. "
        "Lower generate_tokens, or use a model with a longer context"
    )
    model.require_room(longest, prompts.generate_tokens, excess)
    return Prompts(made, [], {"model": resolved_revision(prompts.model, store), "corpus": revision}, notes=list(notes))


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


def _choices(doc: Doc, codec: Codec) -> Doc:
    """For the likelihood estimate: each ending's tokens after the query's, as plain text for every model."""
    query, endings = codec.encode_choices(doc["query"], [f" {ending}" for ending in doc["choices"]])
    return {"query_ids": query, "choice_ids": endings}
