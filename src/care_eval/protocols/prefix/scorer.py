"""Measuring a cell's continuations against the human ones."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from care_eval.metrics.by_document import Draw
from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.own import OwnMetrics
from care_eval.metrics.readings import ChainEvaluator, Evaluator
from care_eval.metrics.scorers import Scored, Scorers
from care_eval.models.chain import Chain
from care_eval.protocols.frontiers.points import frontier_columns, human_band
from care_eval.store.samples import canvas_texts
from care_eval.study.declarations import resolve
from care_eval.study.declarations.metric import Metric, metrics_of
from care_eval.study.declarations.task import Executor
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.names import scorer_name
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import Cell
from care_eval.tasks.prompts import Prompts, spaced


class TextScorer:
    def __init__(self, shard: ScoreShard, prompts: Prompts, store: StorePaths, scorers: Scorers) -> None:
        if shard.prompts.corpus.info.whole_prompts and shard.scoring.version > 1:
            # Stored references may lack their space. The samples never saw them, and so stay.
            mended = [replace(each, reference=spaced(each.prefix, each.reference)) for each in prompts.prompts]
            prompts = replace(prompts, prompts=mended)
        self._shard, self._prompts, self._store, self._scorers = shard, prompts, store, scorers
        self._prefixes = [prompt.prefix for prompt in prompts.prompts]
        self._human_readings: list[Path] = []
        self._own = OwnMetrics(shard.scoring.metrics, scorers)
        self._floors: dict[str, float | None] = {}

    def __call__(self, cell: Cell, samples: pa.Table, execute: Executor) -> Scored:
        measurer, texts, scoring = self._measurer, self._texts(samples), self._shard.scoring
        columns, notes = measurer.measure(texts)
        columns |= self._frontier_point(samples) if scoring.frontier else {}
        if scoring.metrics:
            columns |= self._own.columns(self._own_values(texts, texts.accepted))
            human = self._own_values(self._references, texts.accepted & self._references.filled)
            columns |= self._own.columns(human, "_human")
        names = {"evaluator": scorer_name(scoring.evaluator), "featurizer": scorer_name(scoring.featurizer)}
        return columns | {"score": None} | self._truth(texts.token_ids.tolist()) | names, notes, self._human_readings

    def draw(self, samples: pa.Table) -> Draw:
        """The cell, for tests by document."""
        prefix_ids, buckets = [prompt.prefix_ids for prompt in self._prompts.prompts], self._shard.scoring.mauve_buckets
        draw = Draw(self._documents, self._texts(samples), self._references, buckets, self._chain, prefix_ids)
        draw.own.update(self._own_values(draw.texts, draw.texts.accepted) if self._shard.scoring.metrics else {})
        return draw

    def _own_values(self, texts: Texts, rows: np.ndarray) -> dict[str, np.ndarray]:
        prompts = compress(self._prompts.prompts, rows)
        items = [{"prompt": prompt.prefix, "reference": prompt.reference} for prompt in prompts]
        return self._own.values(texts.text[rows].tolist(), items)

    def _texts(self, samples: pa.Table) -> Texts:
        ends = samples["text_tokens"].to_pylist()
        token_ids = [ids[:end] for ids, end in zip(samples["token_ids"].to_pylist(), ends, strict=True)]
        return self._read(samples["text"].to_pylist(), token_ids)

    @cached_property
    def _documents(self) -> np.ndarray:
        """By their text: a corpus may hold one twice, and `markov` numbers each seed's own from 0."""
        return np.array([digest(prompt.prefix, prompt.reference) for prompt in self._prompts.prompts])

    @cached_property
    def _references(self) -> Texts:
        prompts = self._prompts.prompts
        return self._read([prompt.reference for prompt in prompts], [prompt.reference_ids for prompt in prompts])

    @cached_property
    def _chain(self) -> Chain | None:
        prompts = self._shard.prompts
        return Chain.load(self._store.chain(prompts.corpus)) if prompts.model.family == "markov" else None

    @cached_property
    def _measurer(self) -> Measurer:
        references = self._references
        others = self._scorers.features([prompt.reference for prompt in self._prompts.others])
        self._human_readings = self._scorers.take_files_used()
        scoring = self._shard.scoring
        apart = None if self._shard.prompts.corpus.info.whole_prompts else others.last
        return Measurer(references, apart, scoring.mauve_buckets, scoring.quick_mauve)

    @property
    def _evaluator(self) -> Evaluator:
        return self._scorers if self._chain is None else ChainEvaluator(self._chain)

    def _read(self, texts: list[str], token_ids: list[list[int]]) -> Texts:
        return Texts.read(self._prefixes, texts, token_ids, self._evaluator, self._scorers)

    def _frontier_point(self, samples: pa.Table) -> dict[str, Any]:
        """Where no sample ends early, these are the likelihoods that are stored already."""
        likelihoods = self._evaluator.likelihoods(self._prefixes, canvas_texts(samples))
        return frontier_columns(samples["token_ids"].to_pylist(), likelihoods) | self._human_band

    @cached_property
    def _human_band(self) -> dict[str, Any]:
        band: dict[str, Any] = {}
        if prompts := [prompt for prompt in self._prompts.prompts if prompt.reference_ids]:
            likelihoods = self._evaluator.likelihoods([p.prefix for p in prompts], [p.reference for p in prompts])
            band = human_band([prompt.reference_ids for prompt in prompts], likelihoods)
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
        return resolve(metric.compute)(self._chain, [prompt.prefix_ids for prompt in self._prompts.prompts], samples)
