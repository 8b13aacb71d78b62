"""The likelihood of each of an item's endings, which no strategy changes, stored a few items at a time."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from care_eval.models.codec import Codec
from care_eval.protocols.answers.items import Doc
from care_eval.store.files import read_if_whole, write_table
from care_eval.store.locks import locked
from care_eval.study.layout import ITEMS_PER_FILE, StorePaths
from care_eval.study.shards import Piece, Shard
from care_eval.tasks.prompts import Prompt, Prompts

if TYPE_CHECKING:
    from care_eval.models.generators import Generator


def estimate_likelihoods(
    shard: Shard,
    prompts: Prompts,
    store: StorePaths,
    known: Mapping[int, dict[str, Any]],
    model: Callable[[], AbstractContextManager["Generator"]],
) -> None:
    """`known` has the rows, by prompt id, that need no model. The pieces of a split shard take the files in turn."""
    draws, piece = shard.likelihood_draws, shard.piece or Piece(stage="piece")
    provenance = {"settings": shard.prompts.model_dump(mode="json") | {"draws": draws}, "revisions": prompts.revisions}

    def row(prompt: Prompt) -> dict[str, Any]:
        if prompt.prompt_id in known:
            return known[prompt.prompt_id]
        with model() as generator:
            return _likelihoods(generator, prompt, draws, shard.prompts.seed)

    with locked(store.lock(f"choices-{shard.prompts.key}-{piece.name}"), f"the endings of {shard.prompts.stem}"):
        for number, file in enumerate(store.choices(shard.prompts, draws, len(prompts.prompts))):
            if number % piece.of == piece.number and read_if_whole(file) is None:
                items = prompts.prompts[number * ITEMS_PER_FILE :][:ITEMS_PER_FILE]
                write_table(file, pa.Table.from_pylist(list(map(row, items))), provenance)


def _likelihoods(generator: "Generator", prompt: Prompt, draws: int, seed: int) -> dict[str, Any]:
    # These need torch, which marking does not.
    from care_eval.decoding.likelihood import masked_likelihood
    from care_eval.decoding.noise import Noise

    if not generator.denoiser.has_masks:
        # Planning cannot tell that of a fine-tune on the hub.
        return {"prompt_id": prompt.prompt_id, "likelihoods": None, "nfe": 0}
    doc, noise, size = json.loads(prompt.reference), Noise(seed, [prompt.prompt_id]), generator.fitting(0)[0]
    found = [
        masked_likelihood(generator.denoiser, doc["query_ids"], ending, draws, noise, size)
        for ending in doc["choice_ids"]
    ]
    likelihoods, passes = zip(*found, strict=True)
    return {"prompt_id": prompt.prompt_id, "likelihoods": likelihoods, "nfe": sum(passes)}


def mark_likelihoods(docs: Sequence[Doc], likelihoods: Sequence[Sequence[float]]) -> dict[str, list[float]]:
    """lm-eval's acc, and its acc_norm, which divides by each ending's length in characters."""
    golds, lengths = [doc["gold"] for doc in docs], [[max(1, len(e)) for e in doc["choices"]] for doc in docs]
    ranked = {"score_likelihood": np.array(likelihoods), "score_likelihood_norm": np.array(likelihoods) / lengths}
    return {name: (values.argmax(axis=1) == golds).astype(float).tolist() for name, values in ranked.items()}


def choice_tokens(doc: Doc, codec: Codec) -> Doc:
    """Each ending's tokens after the query's, as plain text for every model."""
    query, endings = codec.encode_choices(doc["query"], [f" {ending}" for ending in doc["choices"]])
    return {"query_ids": query, "choice_ids": endings}
