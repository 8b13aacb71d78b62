"""From a downstream task's items to its prompts."""

import json
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from care_eval.errors import UserError
from care_eval.models.codec import Codec, as_plain_text
from care_eval.models.generators import open_model
from care_eval.models.loading.downloads import resolved_revision
from care_eval.protocols.answers.items import read_items
from care_eval.protocols.answers.questions import Asked, Doc
from care_eval.protocols.answers.replies import after_thought
from care_eval.study.layout import StorePaths
from care_eval.study.specs import PromptSet
from care_eval.tasks.prompts import Prompt, Prompts

_MOST_CUT = 0.01


def ask_questions(prompts: PromptSet, store: StorePaths) -> Prompts:
    return encode_questions(prompts, store, *read_items(prompts, store))


def encode_questions(
    prompts: PromptSet,
    store: StorePaths,
    asked: Asked,
    revision: str,
    notes: Sequence[str] = (),
) -> Prompts:
    """`asked` is told whether the model has a chat template. A prompt's `reference` is its item as JSON."""
    model = open_model(prompts.model, store)
    made, codec = [], model.codec
    for number, (doc, question) in asked(model.uses_chat).items():
        if model.uses_chat:
            chat = codec.encode_chat(question.text, prompts.model.chat_format, question.turns, question.system)
            ids = chat + codec.encode(after_thought(codec.decode(chat), question.opening))
        else:
            ids = codec.encode(as_plain_text(question.text, question.turns))
        choices = _choices(doc, codec) if prompts.corpus.info.has_choices else {}
        made.append(Prompt(number, codec.decode(ids), ids, json.dumps(doc | choices), []))
    made = _with_outliers_cut(made, codec, partial(model.require_room, generate_tokens=prompts.generate_tokens))
    longest = max(len(prompt.prefix_ids) for prompt in made)
    excess = (
        f"{prompts.corpus.task} has a prompt of {longest} tokens, and {prompts.generate_tokens} are generated. "
        "Lower generate_tokens, or use a model with a longer context"
    )
    model.require_room(longest, prompts.generate_tokens, excess)
    return Prompts(made, [], {"model": resolved_revision(prompts.model, store), "corpus": revision}, notes=list(notes))


def _with_outliers_cut(made: list[Prompt], codec: Codec, require_room: Callable[[int], None]) -> list[Prompt]:
    """They keep their end, as in lm-eval, so that one huge item does not cost a whole task. MBPP has one."""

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


def _choices(doc: Doc, codec: Codec) -> Doc:
    """For the likelihood estimate: each ending's tokens after the query's, as plain text for every model."""
    query, endings = codec.encode_choices(doc["query"], [f" {ending}" for ending in doc["choices"]])
    return {"query_ids": query, "choice_ids": endings}
