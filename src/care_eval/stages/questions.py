"""From a downstream task's items to its prompts."""

import json
from itertools import islice
from typing import TYPE_CHECKING

from care_eval.errors import UserError
from care_eval.models.downloads import resolved_revision
from care_eval.models.generators import open_model
from care_eval.study.layout import StorePaths
from care_eval.study.specs import PromptSet
from care_eval.tasks.corpora import open_corpus
from care_eval.tasks.prompts import Prompt, Prompts
from care_eval.tasks.questions import Doc, downstream, select_items

if TYPE_CHECKING:
    from care_eval.models.codec import Codec


def ask_questions(prompts: PromptSet, store: StorePaths) -> Prompts:
    """A prompt's `reference` is its item as JSON."""
    task, corpus = downstream(prompts.corpus.task), open_corpus(prompts.corpus, store)
    origin = prompts.corpus.data or prompts.corpus.task
    items = select_items(corpus.records(), prompts.samples, origin)
    docs = dict(zip(items, task.read(list(items.values())), strict=True))
    # One spare, since the examples may come from among the items, and none may show its own answer.
    examples = task.read(list(islice(corpus.examples(), task.SHOTS + 1))) if task.SHOTS else []

    model, made = open_model(prompts.model, store), []
    for number, doc in docs.items():
        shots = [example for example in examples if example != doc][: task.SHOTS]
        if len(shots) < task.SHOTS:
            source = prompts.corpus.shots or origin
            raise UserError(f"{source} has too few rows for {task.SHOTS} worked examples. Give more with --shots.")
        question = task.ask(doc, shots, model.uses_chat)
        if model.uses_chat:
            ids = model.codec.encode_chat(question.text, prompts.model.chat_format) + model.codec.encode(
                question.opening
            )
        else:
            ids = model.codec.encode(question.text)
        made.append(Prompt(number, model.codec.decode(ids), ids, json.dumps(doc | _choices(doc, model.codec)), []))
    longest = max(len(prompt.prefix_ids) for prompt in made)
    try:
        model.require_room(longest, prompts.generate_tokens)
    except UserError as error:
        limit = str(error).partition(", but")[0].partition(". Lower")[0]
        raise UserError(
            f"{limit}, but {prompts.corpus.task} has a prompt of {longest} tokens, and {prompts.generate_tokens} are "
            "generated. Lower generate_tokens, or use a model with a longer context."
        ) from None
    return Prompts(made, [], {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision})


def _choices(doc: Doc, codec: "Codec") -> Doc:
    """For the likelihood estimate: each ending's tokens after the query's, as plain text for every model."""
    if "choices" not in doc:
        return {}
    pairs = [codec.encode_pair(doc["query"], f" {ending}") for ending in doc["choices"]]
    return {"query_ids": pairs[0][0], "choice_ids": [ending for _, ending in pairs]}
