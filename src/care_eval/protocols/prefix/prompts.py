"""The prompts of prefix tasks with their human continuations: cut from a corpus, a user's own, or packed."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from care_eval.deferred import deferred_imports
from care_eval.metrics.scorers import Scorers, readings_file
from care_eval.models.codec import Codec, packed_prompt, packed_text
from care_eval.models.downloads import require_known_packing, resolved_revision
from care_eval.protocols.answers.items import filled_text, select_items
from care_eval.store.samples import samples_hash
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import ModelSpec, PromptSet
from care_eval.tasks.corpora import OpenCorpus, open_corpus
from care_eval.tasks.prompts import Prompt, Prompts, spaced
from care_eval.tasks.selection import TooFewDocuments, select_documents, select_stretches

# It needs torch, and a mistake in the corpus is reported sooner without that.
with deferred_imports():
    from care_eval.models.generators import open_model

_PACKING = ModelSpec(name="packed")


def cut_prefixes(prompts: PromptSet, store: StorePaths) -> Prompts:
    require_known_packing(prompts.model, store)
    lengths = (prompts.prefix_tokens, prompts.generate_tokens)
    corpus = open_corpus(prompts.corpus, store)
    origin = prompts.corpus.data or prompts.corpus.task
    documents = corpus.documents(sum(lengths))
    wanted = prompts.seed, prompts.samples, sum(lengths)
    try:
        picked, shortage = select_documents(documents, *wanted, origin, corpus.notes.append, prompts.part), None
    except TooFewDocuments as error:
        if not prompts.model.is_packed:
            raise
        shortage = error

    checkpoint = open_model(prompts.model, store)
    checkpoint.require_room(*lengths)
    if shortage is None:
        own, others = ([checkpoint.codec.prompt(document, *lengths) for document in side] for side in picked)
    else:
        # A packed text runs on into the next document, so short ones will do.
        made = packed_prompts(prompts, open_corpus(prompts.corpus, store), checkpoint.codec)
        if len(made) < prompts.samples:
            raise shortage
        own, others = made[: prompts.samples], made[prompts.samples :]
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
    return Prompts(own, others, revisions, checkpoint.codec.vocabulary, corpus.notes)


def check_prompts(shard: ScoreShard, store: StorePaths) -> None:
    _rows(shard.prompts, open_corpus(shard.prompts.corpus, store))


def whole_prompts(prompts: PromptSet, store: StorePaths) -> Prompts:
    require_known_packing(prompts.model, store)
    corpus = open_corpus(prompts.corpus, store)
    rows, model, made = _rows(prompts, corpus), open_model(prompts.model, store), []
    for number, (text, reference) in rows.items():
        # The reference is cut, since MAUVE tells texts apart by their length alone.
        ids, reference_ids = model.codec.encode(text), model.codec.encode(reference)[: prompts.generate_tokens]
        excess = f"{prompts.corpus.data}: prompt {number + 1} has {len(ids)} tokens. Shorten it, or generate fewer"
        model.require_room(len(ids), prompts.generate_tokens, excess)
        # SentencePiece and WordPiece drop the space that begins a text.
        prefix = model.codec.decode(ids)
        made.append(Prompt(number, prefix, ids, spaced(prefix, model.codec.decode(reference_ids)), reference_ids))
    revisions = {"model": resolved_revision(prompts.model, store), "corpus": corpus.revision}
    return Prompts(made, [], revisions, model.codec.vocabulary, corpus.notes)


def _rows(prompts: PromptSet, corpus: OpenCorpus) -> dict[int, tuple[str, str]]:
    """Each row's text and its reference, which is empty where the file has none."""
    records, rows = select_items(corpus.records(), prompts.samples, str(prompts.corpus.data), prompts.part), {}
    for number, record in records.items():
        text, reference = filled_text(record, "text"), record.text("reference") if "reference" in record.fields else ""
        rows[number] = text, spaced(text, reference)
    return rows


class Packing:
    """A packed model's whole canvases, and the human text that is packed like them.

    Both are stored as readings, and not with the prompts and samples. So to say that a model is packed generates
    nothing, and its scores can be checked without its tokenizer or its corpus.
    """

    def __init__(self, prompt_set: PromptSet, prompts: Prompts, store: StorePaths, scorers: Scorers) -> None:
        self._set, self._prompts, self._scorers = prompt_set, prompts, scorers
        self._source, self._store = scorers.source_of(prompt_set, store)

    def texts(self, samples: pa.Table) -> list[str]:
        def compute() -> dict[str, np.ndarray]:
            rows = zip(self._prompts.prompts, samples["token_ids"].to_pylist(), strict=True)
            texts = [packed_text(self._codec, prompt.prefix_ids, ids) for prompt, ids in rows]
            return {"text": np.array(texts, dtype=object)}

        basis = [[self._set.setup_key, samples_hash(samples)]]
        return list(self._scorers.stored("canvases", _PACKING, basis, compute)["text"])

    def human(self) -> tuple[list[Prompt], list[Prompt]]:
        """A reference for each prompt, with its own prefix; and those for `mauve_human`."""

        def compute() -> dict[str, np.ndarray]:
            made = self._given_references() if self._set.corpus.info.whole_prompts else self._corpus_references()
            return {"prompt": np.array([json.dumps(vars(each)) for each in made], dtype=object)}

        rows = self._scorers.stored("references", _PACKING, [[self._set.key]], compute)["prompt"]
        made = [Prompt(**json.loads(row)) for row in rows]
        return made[: len(self._prompts.prompts)], made[len(self._prompts.prompts) :]

    @cached_property
    def _codec(self) -> Codec:
        return open_model(self._source.model, self._store).codec

    def _corpus_references(self) -> list[Prompt]:
        """Prompts come from long documents alone. So some give way to short ones here, and the rest keep their own."""
        made = packed_prompts(self._source, open_corpus(self._source.corpus, self._store), self._codec)
        count, ids = len(self._prompts.prompts), {prompt.prompt_id for prompt in self._prompts.prompts}
        own = {each.prompt_id: each for each in made[:count]}
        spare = (each for each in made[:count] if each.prompt_id not in ids)
        return [*(own.get(prompt.prompt_id) or next(spare) for prompt in self._prompts.prompts), *made[count:]]

    def _given_references(self) -> list[Prompt]:
        """A user's reference that is shorter than the canvas runs on into the next rows."""
        rows = [prompt for prompt in self._prompts.prompts if prompt.reference_ids]

        def documents(first: int) -> Iterator[list[int]]:
            for place in range(first, first + self._set.generate_tokens):
                yield rows[place % len(rows)].prefix_ids + rows[place % len(rows)].reference_ids

        length = self._set.generate_tokens
        packed = {
            row.prompt_id: packed_prompt(self._codec, row.prompt_id, documents(place), len(row.prefix_ids), length)
            for place, row in enumerate(rows)
        }
        return [packed.get(prompt.prompt_id, prompt) for prompt in self._prompts.prompts]


def packed_prompts(prompts: PromptSet, corpus: OpenCorpus, codec: Codec) -> list[Prompt]:
    """Up to twice `samples`, of which the first are the seed's own."""
    lengths = prompts.prefix_tokens, prompts.generate_tokens
    stretches = select_stretches(lambda: corpus.documents(sum(lengths)), prompts)
    return [packed_prompt(codec, each.id, map(codec.encode, each.texts), *lengths) for each in stretches]


def canvases_file(store: StorePaths, setup: str, scored_hash: str) -> Path:
    """Where the texts lie that a row of a cells table was scored on, if it is `packed`."""
    return readings_file(store, "canvases", _PACKING, [[setup, scored_hash]])
