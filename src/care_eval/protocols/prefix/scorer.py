"""Measuring a cell's continuations against the human ones."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from care_eval.errors import UserError
from care_eval.metrics.by_document import Draw
from care_eval.metrics.diversity import unigram_entropy
from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.readings import MAX_FEATURE_TOKENS, ChainEvaluator, Evaluator
from care_eval.metrics.scorers import OwnMetrics, Scored, Scorers, StoredReadings
from care_eval.models.chain import Chain
from care_eval.models.downloads import model_folder
from care_eval.notes import note
from care_eval.planning.checkpoints import context_length, read_config
from care_eval.planning.labels import scorer_name
from care_eval.protocols.frontiers.points import frontier_columns
from care_eval.protocols.prefix.decoys import DECOYS, decoy_texts
from care_eval.protocols.prefix.prompts import Packing
from care_eval.records.boundaries import BOUNDARY, spelt_out
from care_eval.store.samples import canvas_texts
from care_eval.study.cells import Cell
from care_eval.study.declarations.metric import Metric, metrics_of
from care_eval.study.declarations.task import Executor
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import ModelSpec
from care_eval.tasks.prompts import Prompt, Prompts, spaced


class TextScorer:
    def __init__(self, shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> None:
        self._shard, self._prompts, self._store, self._scorers = shard, prompts, store, scorers
        self._packing = Packing(shard.prompts, prompts, store, scorers) if shard.scoring.packed else None
        self._human_readings: list[Path] = []
        self._own = OwnMetrics(shard.scoring.metrics, scorers)
        self._floors: dict[str, float | None] = {}

    def __call__(self, cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        measurer, texts, scoring = self._measurer, self._texts(samples), self._shard.scoring
        columns, notes = measurer.measure(texts)
        if scoring.frontier:
            columns |= self._frontier_point(samples, texts)
        if scoring.metrics:
            columns |= self._own.columns(self._own_values(self._prompts.prompts, texts, texts.accepted))
            human = self._own_values(self._human[0], self._references, texts.accepted & self._references.filled)
            columns |= self._own.columns(human, "_human")
        if self._packing:
            columns |= {"packed": True, "text_tokens": float(cell.prompts.generate_tokens), "ended_early": 0.0}
            ours, theirs = (np.mean([BOUNDARY in text for text in side.text]) for side in (texts, self._references))
            notes.append(note("packed", texts=float(ours), references=float(theirs)))
        names = {"evaluator": scorer_name(scoring.evaluator), "featurizer": scorer_name(scoring.featurizer)}
        return columns | {"score": None} | self._truth(texts.token_ids.tolist()) | names, notes, self._human_readings

    def draw(self, samples: pa.Table) -> Draw:
        """All that a test by document needs of the cell."""
        prefix_ids, buckets = [prompt.prefix_ids for prompt in self._prompts.prompts], self._shard.scoring.mauve_buckets
        draw = Draw(self._documents, self._texts(samples), self._references, buckets, self._chain, prefix_ids)
        if self._shard.scoring.metrics:
            draw.own.update(self._own_values(self._prompts.prompts, draw.texts, draw.texts.accepted))
        return draw

    def decoys(self) -> tuple[list[dict[str, Any]], list[Path]]:
        """A row of metrics for each decoy, and the stored files that they rest on besides those read just now."""
        rows = [{"decoy": name, "seed": self._shard.prompts.seed, **self._decoy(name)} for name in DECOYS]
        return rows, self._human_readings

    def _decoy(self, name: str) -> dict[str, Any]:
        human, references = self._human[0], self._references
        ids = DECOYS[name](references.token_ids.tolist())
        texts = self._read(human, decoy_texts(name, references.text.tolist()), ids)
        columns = self._measurer.measure_decoy(texts) | self._truth(ids)
        return columns | self._own.columns(self._own_values(human, texts, texts.accepted))

    def _own_values(self, prompts: list[Prompt], texts: Texts, rows: np.ndarray) -> dict[str, np.ndarray]:
        pairs = compress(zip(prompts, self._human[0], strict=True), rows)
        items = [{"prompt": prompt.prefix, "reference": human.reference} for prompt, human in pairs]
        return self._own.values(texts.text[rows].tolist(), items)

    def _texts(self, samples: pa.Table) -> Texts:
        token_ids = samples["token_ids"].to_pylist()
        if self._packing:
            return self._read(self._prompts.prompts, self._packing.texts(samples), token_ids)
        kept = [ids[:end] for ids, end in zip(token_ids, samples["text_tokens"].to_pylist(), strict=True)]
        return self._read(self._prompts.prompts, samples["text"].to_pylist(), kept)

    @cached_property
    def _human(self) -> tuple[list[Prompt], list[Prompt]]:
        """A reference for each prompt, and those for `mauve_human`."""
        own, others = self._packing.human() if self._packing else (self._prompts.prompts, self._prompts.others)
        if self._shard.prompts.corpus.info.whole_prompts and self._shard.scoring.version > 1:
            # Stored references may lack their space. The samples never saw them, and so stay.
            own = [replace(each, reference=spaced(each.prefix, each.reference)) for each in own]
        return own, others

    @cached_property
    def _documents(self) -> np.ndarray:
        """Documents are named by their text: a corpus may hold one twice, and `markov` numbers each seed's from 0."""
        named = self._prompts.prompts if self._shard.prompts.prefix_tokens else self._human[0]
        return np.array([digest(prompt.prefix, prompt.reference) for prompt in named])

    @cached_property
    def _references(self) -> Texts:
        human = self._human[0]
        return self._read(human, [each.reference for each in human], [each.reference_ids for each in human])

    @cached_property
    def _chain(self) -> Chain | None:
        prompts = self._shard.prompts
        return Chain.load(self._store.chain(prompts.corpus)) if prompts.model.is_chain else None

    @cached_property
    def _measurer(self) -> Measurer:
        references = self._references
        others = self._scorers.features([prompt.reference for prompt in self._human[1]])
        self._human_readings = self._scorers.take_files_used()
        scoring = self._shard.scoring
        apart = None if self._shard.prompts.corpus.info.whole_prompts else others.last
        return Measurer(references, apart, scoring.mauve_buckets, scoring.quick_mauve)

    @property
    def _evaluator(self) -> Evaluator:
        return self._scorers if self._chain is None else ChainEvaluator(self._chain)

    def _read(self, prompts: list[Prompt], texts: list[str], token_ids: list[list[int]]) -> Texts:
        return Texts.read([prompt.prefix for prompt in prompts], texts, token_ids, self._evaluator, self._scorers)

    def _frontier_point(self, samples: pa.Table, texts: Texts) -> dict[str, Any]:
        """Where no sample ends early, these are the likelihoods that are stored already."""
        whole = texts.text.tolist() if self._packing else canvas_texts(samples)
        likelihoods = self._evaluator.likelihoods([prompt.prefix for prompt in self._prompts.prompts], whole)
        return frontier_columns(samples["token_ids"].to_pylist(), likelihoods) | self._human_band

    @cached_property
    def _human_band(self) -> dict[str, Any]:
        band: dict[str, Any] = {}
        if prompts := [prompt for prompt in self._human[0] if prompt.reference_ids]:
            likelihoods = self._evaluator.likelihoods([p.prefix for p in prompts], [p.reference for p in prompts])
            point = frontier_columns([prompt.reference_ids for prompt in prompts], likelihoods)
            low, high = np.quantile(point["sample_entropy"], [0.25, 0.75]).tolist()
            band = {"human_entropy": point["canvas_entropy"], "human_entropy_q1": low, "human_entropy_q3": high}
            band["human_gen_ppl"] = point["gen_ppl"]
        return band | {"vocabulary": self._prompts.vocabulary or self._shard.prompts.model.key}

    def _truth(self, token_ids: list[list[int]]) -> dict[str, float | None]:
        """The distances from a known truth, and those of as many true samples."""
        if self._chain is None:
            return {}
        columns: dict[str, float | None] = {"ppl_true": self._chain.perplexity}
        for metric in (metric for metric in metrics_of("chain") if metric.compute):
            columns[metric.column] = self._distance(metric, token_ids)
            if metric.human_column:
                if metric.column not in self._floors:
                    references = [prompt.reference_ids for prompt in self._prompts.prompts]
                    self._floors[metric.column] = self._distance(metric, references)
                columns[metric.human_column] = self._floors[metric.column]
        return columns

    def _distance(self, metric: Metric, samples: list[list[int]]) -> float | None:
        assert metric.compute is not None
        return metric.compute(self._chain, [prompt.prefix_ids for prompt in self._prompts.prompts], samples)


def texts_by_sample(shard: ScoreShard, prompts: Prompts, samples: pa.Table, store: StorePaths) -> dict[str, Any]:
    """A cell's metrics are of the accepted texts alone, and a plug-in's metric is asked about no others."""
    draw = TextScorer(shard, prompts, store, StoredReadings(shard.scoring, store)).draw(samples)
    texts = draw.texts
    columns = {
        "reference": list(map(spelt_out, draw.references.text)),
        "accepted": texts.accepted,
        "ppl": np.exp(texts.nll / np.where(texts.tokens, texts.tokens, np.nan)),
        "ppl_tokens": texts.tokens,
        "entropy": np.array([unigram_entropy([ids]) for ids in texts.token_ids], dtype=float),
    }
    for name, values in draw.own.items():
        columns[name] = each = np.full(len(texts), np.nan)
        each[texts.accepted] = values
    return columns


def context_notes(shard: ScoreShard, store: StorePaths) -> list[str]:
    """Notes on a canvas that is longer than a scorer can see, by its config.json and in the generator's tokens."""
    prompts, scoring, notes = shard.prompts, shard.scoring, list[str]()
    canvas, context = prompts.prefix_tokens + prompts.generate_tokens, _context(scoring.evaluator, store)
    if context and canvas > context:
        notes.append(note("windowed_ppl", canvas=canvas, evaluator=scoring.evaluator.name, context=context))
    context = _context(scoring.featurizer, store)
    if context and prompts.generate_tokens > (seen := min(context, MAX_FEATURE_TOKENS)):
        notes.append(note("cut_features", seen=seen, tokens=prompts.generate_tokens))
    return notes


def _context(model: ModelSpec, store: StorePaths) -> int | None:
    if model.source is None:
        return None
    try:
        config = read_config(model_folder(model, store))
    except UserError:
        # Stored scores outlive their scorer. If it is needed, loading it will say what is wrong.
        return None
    defaults = {"max_position_embeddings": config.get("n_positions"), "model_type": None, "pad_token_id": 1}
    return context_length(SimpleNamespace(**defaults | config))
