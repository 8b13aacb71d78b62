"""One cell's row of the cells table, from its samples."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from care_eval.errors import UserError
from care_eval.metrics.measure import Measurer, Texts
from care_eval.metrics.readings import ChainEvaluator, Evaluator, bigram_distance, squared_bigram_distance
from care_eval.models.chain import Chain
from care_eval.protocols.answers.leaks import require_no_leak
from care_eval.protocols.answers.marks import mark_answers
from care_eval.protocols.answers.questions import Executor
from care_eval.protocols.frontiers.points import frontier_columns, human_band
from care_eval.protocols.parallelbench.marks import mark_outputs
from care_eval.protocols.parallelbench.names import PARTS
from care_eval.stages.score.scorers import Scorers
from care_eval.store.manifests import read_manifest
from care_eval.store.samples import canvas_texts
from care_eval.study.keys import digest
from care_eval.study.layout import StorePaths
from care_eval.study.registry import builtin_models
from care_eval.study.scoring import later_corrections
from care_eval.study.specs import Cell, ModelSpec, ScoreShard
from care_eval.study.strategies import is_twin
from care_eval.tasks.prompts import Prompts


class CellScorer:
    def __init__(self, shard: ScoreShard, store: StorePaths, scorers: Scorers) -> None:
        self._shard, self._store, self._scorers = shard, store, scorers
        self._human_readings: list[Path] = []
        #: The stored likelihoods and features that the last row rests on.
        self.readings: set[Path] = set()

    def row(
        self, cell: Cell, samples: pa.Table, runtimes: list[dict[str, str]], execute: Executor | None = None
    ) -> dict[str, Any]:
        """`execute` takes the place of the sandbox."""
        if samples["prefix"].to_pylist() != self._prefixes:
            raise UserError(f"{self._store.samples(cell)} continues other prompts than the store holds. Delete it.")
        ends = samples["text_tokens"].to_pylist()
        token_ids = [ids[:end] for ids, end in zip(samples["token_ids"].to_pylist(), ends, strict=True)]
        prompts, scoring, texts = cell.prompts, self._shard.scoring, samples["text"].to_pylist()
        is_text, choices = (
            prompts.corpus.info.kind == "prefix",
            self._store.choices(prompts, scoring.likelihood_draws, len(texts)),
        )
        if is_text:
            metrics, notes = self._measurer.measure(self._read(texts, token_ids))
            metrics |= self._frontier_point(samples) if scoring.frontier else {}
        elif prompts.corpus.task in PARTS:
            metrics, notes = mark_outputs(cell, self._prompts.prompts, samples, self._scorers, scoring)
        else:
            if not later_corrections(self._shard):
                require_no_leak(self._shard, self._prompts.prompts, self._store)
            execute = execute or self._scorers.executions
            metrics, notes = mark_answers(cell, self._prompts.prompts, texts, execute, choices)
        self.readings = {*self._human_readings, *self._scorers.take_files_used(), *choices}
        counts, count_notes = _counts(cell, samples)
        return {
            **cell.columns,
            **counts,
            **metrics,
            "score": metrics.get("score"),
            **self._truth(token_ids),
            "prefix_tokens": prompts.prefix_tokens,
            "generate_tokens": prompts.generate_tokens,
            "evaluator": _scorer_name(scoring.evaluator) if is_text else "",
            "featurizer": _scorer_name(scoring.featurizer) if is_text else "",
            "scorer_version": scoring.version,
            "suppress_eos": prompts.model.suppress_eos,
            "model_revision": self._prompts.revisions["model"],
            "corpus_revision": self._prompts.revisions["corpus"],
            "dtype": ", ".join(sorted({run["dtype"] for run in runtimes})),
            "setup": prompts.setup_key,
            "samples_hash": samples_hash(samples),
            "notes": "; ".join(notes + count_notes + sorted({run["note"] for run in runtimes if "note" in run})),
        }

    @cached_property
    def _prompts(self) -> Prompts:
        files, _ = read_manifest(self._store.manifest("prompts", self._shard.prompts.stem), self._store)
        return Prompts.load(files[0])

    @property
    def _prefixes(self) -> list[str]:
        return [prompt.prefix for prompt in self._prompts.prompts]

    @cached_property
    def _chain(self) -> Chain | None:
        prompts = self._shard.prompts
        return Chain.load(self._store.chain(prompts.corpus)) if prompts.model.family == "markov" else None

    @cached_property
    def _measurer(self) -> Measurer:
        prompts = self._prompts.prompts
        references = self._read([p.reference for p in prompts], [p.reference_ids for p in prompts])
        others = self._scorers.features([prompt.reference for prompt in self._prompts.others])
        self._human_readings = self._scorers.take_files_used()
        return Measurer(references, others.last, self._shard.scoring.mauve_buckets)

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
        prompts = self._prompts.prompts
        likelihoods = self._evaluator.likelihoods(self._prefixes, [prompt.reference for prompt in prompts])
        band = human_band([prompt.reference_ids for prompt in prompts], likelihoods)
        return band | {"vocabulary": self._prompts.vocabulary or self._shard.prompts.model.key}

    def _truth(self, token_ids: list[list[int]]) -> dict[str, float | None]:
        """The distances from a known truth, and those of as many true samples."""
        if self._chain is None:
            return dict.fromkeys(("ppl_true", "bigram_tv", "bigram_tv_floor", "bigram_sq", "bigram_sq_human"))
        prompts = self._prompts.prompts
        prefixes, references = [p.prefix_ids for p in prompts], [p.reference_ids for p in prompts]
        return {
            "ppl_true": self._chain.perplexity,
            "bigram_tv": bigram_distance(self._chain, token_ids),
            "bigram_tv_floor": bigram_distance(self._chain, references),
            "bigram_sq": squared_bigram_distance(self._chain, prefixes, token_ids),
            "bigram_sq_human": squared_bigram_distance(self._chain, prefixes, references),
        }


def _scorer_name(model: ModelSpec) -> str:
    """A folder must not pass for the public model whose name it has, nor for one pinned by `@`."""
    lookalike = model.fingerprint is not None and (model.name in builtin_models() or "@" in model.name)
    return f"{model.name}@{str(model.fingerprint)[:12]}" if lookalike else model.name


def _counts(cell: Cell, samples: pa.Table) -> tuple[dict[str, Any], list[str]]:
    nfe, remasks, kept = (np.asarray(samples[name]) for name in ("nfe", "remasks", "text_tokens"))
    # Where a file has no count of steps, no step took less than a pass.
    counted: list[Any] = samples["steps_used"].to_pylist() if "steps_used" in samples.column_names else [None]
    steps_used = int(nfe.max()) if None in counted else int(np.max(counted))
    columns = {
        "nfe": float(nfe.mean()),
        "nfe_min": int(nfe.min()),
        "nfe_max": int(nfe.max()),
        "saturated": steps_used < cell.decoding.steps,
        "remasks": float(remasks.mean()),
        "text_tokens": float(kept.mean()),
        "ended_early": float((kept < cell.prompts.generate_tokens).mean()),
    }
    notes = []
    if columns["saturated"]:
        notes.append(f"saturated: {nfe.mean():.0f} passes fill the canvas, of {cell.decoding.steps} steps allowed")
    if cell.info.remasks and not is_twin(cell.decoding.strategy) and not remasks.any():
        notes.append(
            "nothing was remasked: the canvas is too short, fills during the warm-up, or has no token to doubt"
        )
    if cell.prompts.model.suppress_eos:
        notes.append("end-of-text tokens were suppressed")
    return columns, notes


def samples_hash(samples: pa.Table) -> str:
    return digest(samples["prompt_id"].to_pylist(), samples["token_ids"].to_pylist())
