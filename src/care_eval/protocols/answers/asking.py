"""From a downstream task's items to its prompts."""

import json
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice, tee

from care_eval.errors import UserError
from care_eval.models.codec import Codec, as_plain_text
from care_eval.models.generators import open_model
from care_eval.models.loading.downloads import resolved_revision
from care_eval.protocols.answers.questions import Doc, downstream, select_items, times_asked
from care_eval.protocols.parallelbench.items import read_items
from care_eval.protocols.parallelbench.names import PARTS
from care_eval.study.layout import StorePaths
from care_eval.study.specs import PromptSet
from care_eval.tasks.corpora import OpenCorpus, open_corpus
from care_eval.tasks.prompts import Prompt, Prompts


def ask_questions(prompts: PromptSet, store: StorePaths) -> Prompts:
    """A prompt's `reference` is its item as JSON."""
    if prompts.corpus.task in PARTS:
        items, revision = read_items(prompts.corpus, store, prompts.samples)
        model, asked, notes = open_model(prompts.model, store), dict(enumerate(items)), []
    else:
        corpus = open_corpus(prompts.corpus, store)
        docs, examples = _read(corpus, prompts.samples)
        shots = {number: _shots(corpus, doc, copy(examples)) for number, doc in docs.items()}
        model, revision, notes = open_model(prompts.model, store), corpus.revision, sorted(set(corpus.notes))
        task = downstream(prompts.corpus.task)
        asked = {n: (doc, task.ask(doc, shots[n], model.uses_chat)) for n, doc in docs.items()}

    made, codec = [], model.codec
    for number, (doc, question) in asked.items():
        if model.uses_chat:
            ids = codec.encode_chat(question.text, prompts.model.chat_format, question.turns) + codec.encode(
                question.opening
            )
        else:
            ids = codec.encode(as_plain_text(question.text, question.turns))
        made.append(Prompt(number, codec.decode(ids), ids, json.dumps(doc | _choices(doc, codec)), []))
    longest = max(len(prompt.prefix_ids) for prompt in made)
    try:
        model.require_room(longest, prompts.generate_tokens)
    except UserError as error:
        limit = str(error).partition(", but")[0].partition(". Lower")[0]
        raise UserError(
            f"{limit}, but {prompts.corpus.task} has a prompt of {longest} tokens, and {prompts.generate_tokens} are "
            "generated. Lower generate_tokens, or use a model with a longer context."
        ) from None
    return Prompts(made, [], {"model": resolved_revision(prompts.model, store), "corpus": revision}, notes=notes)


def _read(corpus: OpenCorpus, samples: int) -> tuple[dict[int, Doc], Iterator[Doc]]:
    """The items, and the examples, which are read only as far as a copy of their iterator gets."""
    task = downstream(corpus.corpus.task)
    items = select_items(corpus.records(), samples, corpus.corpus.data or corpus.corpus.task)
    examples, _ = tee(task.read([record])[0] for record in (corpus.examples() if task.SHOTS else ()))
    return dict(zip(items, task.read(list(items.values())), strict=True)), examples


def _shots(corpus: OpenCorpus, doc: Doc, examples: Iterable[Doc]) -> list[Doc]:
    """The first examples that do not ask the item's own question, with whatever answer."""
    task = downstream(corpus.corpus.task)
    others = (example for example in examples if times_asked(task, doc, task.ask(doc, [example], False).text) == 1)
    shots = list(islice(others, task.SHOTS))
    if len(shots) < task.SHOTS:
        source = corpus.corpus.shots or corpus.corpus.data
        raise UserError(
            f"{source} has too few rows for {task.SHOTS} worked examples besides an item's own. Give more with --shots."
        )
    return shots


def _choices(doc: Doc, codec: Codec) -> Doc:
    """For the likelihood estimate: each ending's tokens after the query's, as plain text for every model."""
    if "choices" not in doc:
        return {}
    query, endings = codec.encode_choices(doc["query"], [f" {ending}" for ending in doc["choices"]])
    return {"query_ids": query, "choice_ids": endings}
