"""The likelihood of each of an item's endings, which no strategy changes, stored a few items at a time."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from care_eval.models.codec import Codec
from care_eval.protocols.answers.items import Doc
from care_eval.store.files import read_if_whole, write_table
from care_eval.store.locks import locked
from care_eval.study.layout import ITEMS_PER_FILE, StorePaths
from care_eval.study.shards import Shard
from care_eval.tasks.prompts import Prompt, Prompts

if TYPE_CHECKING:
    from care_eval.models.generators import Generator


def estimate_likelihoods(
    shard: Shard, prompts: Prompts, store: StorePaths, model: Callable[[], AbstractContextManager["Generator"]]
) -> None:
    draws, seed = shard.likelihood_draws, shard.prompts.seed
    provenance = {"settings": shard.prompts.model_dump(mode="json") | {"draws": draws}, "revisions": prompts.revisions}
    with locked(store.lock(f"choices-{shard.prompts.key}"), f"the endings of {shard.prompts.stem}"):
        files = store.choices(shard.prompts, draws, len(prompts.prompts))
        missing = {number: file for number, file in enumerate(files) if read_if_whole(file) is None}
        if not missing:
            return
        with model() as generator:
            for number, file in missing.items():
                items = prompts.prompts[number * ITEMS_PER_FILE :][:ITEMS_PER_FILE]
                rows = [_likelihoods(generator, prompt, draws, seed) for prompt in items]
                write_table(file, pa.Table.from_pylist(rows), provenance)


def _likelihoods(generator: "Generator", prompt: Prompt, draws: int, seed: int) -> dict[str, Any]:
    # These need torch, which marking does not.
    from care_eval.decoding.likelihood import masked_likelihood
    from care_eval.decoding.noise import Noise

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
