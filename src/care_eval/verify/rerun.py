"""Generating a random part of someone else's samples again, and comparing."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from care_eval.analysis.budgets import has_own_work
from care_eval.metrics.readings import ChainEvaluator, Evaluator
from care_eval.models.chain import Chain
from care_eval.models.downloads import download_model
from care_eval.models.generators import open_model
from care_eval.planning.model_corrections import uncorrected
from care_eval.planning.scoring import later_corrections
from care_eval.protocols.answers.marks import fault_in_examples
from care_eval.stages.cell_scores import CellScorer
from care_eval.stages.generate import generate_shard
from care_eval.stages.listings import ScoredShard, prompts_of, stored_decoys
from care_eval.stages.prepare import prepare_prompts
from care_eval.store.files import read_table
from care_eval.store.manifests import write_manifest
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import other_version
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import Shard
from care_eval.tasks.prompts import Prompt, Prompts, spaced
from care_eval.verify.findings import Findings, Progress
from care_eval.verify.rerun_comparisons import (
    FEWEST_PAIRS,
    Rereader,
    disagreements,
    measured,
    misspelt,
    paired,
    unequal,
)
from care_eval.verify.rerun_sources import RerunOptions, Sources
from care_eval.verify.submissions.entries import Receipt
from care_eval.verify.submissions.results import agree


class Rerun:
    """In its methods `scored` is a shard of the checked store, and `own` is the same work in a scratch store."""

    def __init__(self, theirs: StorePaths, scratch: Path, options: RerunOptions, findings: Findings) -> None:
        self._theirs, self._layout, self._store = theirs, Layout(scratch), Layout(scratch).store
        self._options, self._findings, self._random = options, findings, random.Random(options.rerun_seed)
        self._regenerated = self._samples = self._texts_read = 0
        self._too_few, self._devices = False, set[str]()
        # The rows for `disagreements`, from the cells whose tokens cannot be compared.
        self._pairs: list[dict[str, Any]] = []

    def of(self, shards: list[ScoredShard], progress: Progress) -> Receipt | None:
        """Gives a receipt if all was checked, and all agrees. The checks before it must have found no fault."""
        findings, skipped, seed = self._findings, len(self._findings.skipped), self._options.rerun_seed
        if not (work := self._repeatable(shards)):
            return None
        for number, (scored, own) in enumerate(work):
            progress(number / len(work))
            self._add(scored, own)
        how = "They have the same tokens and NFE"
        if self._pairs:
            findings.faults += disagreements(pd.DataFrame(self._pairs))
            how = "They are too few to compare" if self._too_few else "NFE and metrics agree; tokens were not compared"
        chosen = f"{self._regenerated} of {self._samples} samples, chosen by --rerun_seed {seed}"
        if findings.faults:
            findings.remark(f"The rerun took {chosen}.")
            return None
        findings.passed.append("The prompts are their corpus's, and every text is what its tokens spell.")
        if self._texts_read:
            findings.passed.append(f"All {self._texts_read} stored readings were taken again, and agree.")
        findings.passed.append(f"Generated again: {chosen}. {how}.")
        if len(findings.skipped) > skipped:
            return None
        return Receipt(
            compared="metrics" if self._pairs else "tokens",
            regenerated=self._regenerated,
            samples=self._samples,
            seed=seed,
            device=", ".join(sorted(self._devices)),
            date=datetime.now(UTC).date().isoformat(),
        )

    def _repeatable(self, shards: list[ScoredShard]) -> list[tuple[ScoredShard, ScoredShard]]:
        """The shards whose samples this release would make too, each beside the same work on the verifier's files."""
        sources, work = Sources(self._theirs, self._options), []
        if names := sorted({cell.strategy.text for scored in shards for cell in scored.cells if other_version(cell)}):
            self._findings.skip(
                f"The rerun of the cells of {', '.join(names)} that another version of the strategy made. "
                "Only the release that made them gives the same samples."
            )
        for shard, cells in shards:
            if not (current := [cell for cell in cells if not other_version(cell)]):
                continue
            own = sources.own(scored := ScoredShard(shard, current))
            if uncorrected(shard.prompts, own.shard.prompts.model, self._theirs):
                self._findings.skip(
                    f"The rerun of the cells of {shard.prompts.model.name} that an earlier release made, with another "
                    "chat prompt or other special tokens than the checkpoint has. This release gives other samples."
                )
            else:
                work.append((scored, own))
        return work

    def _add(self, scored: ScoredShard, own: ScoredShard) -> None:
        prompt_set, scoring, store = own.shard.prompts, own.shard.scoring, self._store
        for model in (prompt_set.model, scoring.evaluator, scoring.featurizer):
            if model.on_hub:
                download_model(model, store)
        stem = scored.shard.prompts.stem
        if fault_in_examples(prompt_set, prompts_of(scored.shard, self._theirs).prompts):
            self._findings.skip(f"The rerun of {stem}, whose prompts have been corrected since.")
            return
        prepare_prompts(self._layout, prompt_set, store.manifest("prompts", prompt_set.stem))
        prompts = prompts_of(own.shard, store)
        chain = Chain.load(store.chain(prompt_set.corpus)) if prompt_set.model.is_chain else None
        if self._same_prompts(scored, own, prompts, chain is not None):
            self._compare(scored, own, prompts, self._generate(own, prompts), chain)
        else:
            self._findings.faults.append(f"{stem}: the prompts are not those that the corpus and seed give")

    def _compare(
        self, scored: ScoredShard, own: ScoredShard, prompts: Prompts, picked: list[int], chain: Chain | None
    ) -> None:
        prompt_set, scoring, store = own.shard.prompts, own.shard.scoring, self._store
        stored = [read_table(self._theirs.samples(cell)) for cell in scored.cells]
        fresh = [read_table(store.samples(cell)) for cell in own.cells]
        runtimes = [runtime for _, made in stored + fresh for runtime in made["runtimes"]]
        exact = not self._options.inexact and all(map(_is_reproducible, runtimes))
        self._devices |= {runtime["device"] for _, made in fresh for runtime in made["runtimes"]}
        run_code = self._options.allow_code_execution
        reader = Rereader(own.shard, store, scored.shard.scoring, self._theirs, exact, run_code)
        # Plug-ins are loaded from the verifier's own files, which have the same fingerprints.
        trusted = scored.shard.scoring.model_copy(update={"scorer": scoring.scorer, "metrics": scoring.metrics})
        scorer = CellScorer(scored.shard.model_copy(update={"scoring": trusted}), self._theirs, reader)
        codec = chain or open_model(prompt_set.model, store).codec
        corpus, chosen = prompt_set.corpus, [prompts.prompts[place] for place in picked]
        evaluator: Evaluator = ChainEvaluator(chain) if chain else reader
        can_mark = run_code or not corpus.info.runs_code
        execute = partial(reader.executions, cpu_seconds=corpus.info.cpu_seconds) if can_mark else None
        if corpus.info.asks and not corpus.info.mark and not exact:
            self._findings.skip(f"The scores on {corpus.info.source}, which are compared only where tokens are.")
        is_outdated = any(correction.columns for correction in later_corrections(scored.shard))
        if is_outdated:
            self._findings.skip(f"A rerun of the marks of {scored.shard.prompts.folder}, which an earlier scorer made.")
        if stored_decoys(scored.shard, self._theirs):
            # The reader takes their readings again, and any fault is reported with the first cell.
            scorer.decoy_rows()
        for cell, own_cell, (all_samples, made), (again, _) in zip(scored.cells, own.cells, stored, fresh, strict=True):
            rows = all_samples.to_pylist()
            before, after = [rows[place] for place in picked], again.to_pylist()
            # Scoring the cell makes the reader take each of its readings again.
            if not (is_outdated and corpus.info.stores_marks):
                scorer.row(cell, all_samples, made["runtimes"])
            faults = [*misspelt(codec, prompts.prompts, rows), *reader.faults]
            reader.faults.clear()
            if any(row.get("plugin_flops") is None for row in before) and has_own_work(again.to_pandas()):
                faults.append("its plug-in runs matrix products of its own, which its recorded cost leaves out")
            if exact:
                faults += unequal(before, after)
            else:
                faults += unequal(before, after, () if procedure_of(own_cell.strategy).adaptive else ("nfe",))
                with reader.own_texts():
                    sides = [measured(own.shard, chosen, side, codec, evaluator, execute) for side in (before, after)]
                self._pairs += paired(cell, chosen, *sides)
            self._findings.faults += [f"{cell.stem}: {fault}" for fault in faults]
            self._regenerated += len(after)
            self._samples += len(rows)
        for what in sorted(reader.skipped):
            self._findings.skip(what)
        self._texts_read += reader.texts_read
        if len(picked) < (FEWEST_PAIRS if not exact else min(FEWEST_PAIRS, len(prompts.prompts))):
            self._too_few = True
            self._findings.skip(f"Enough samples to count as verified, which takes {FEWEST_PAIRS} of each cell.")

    def _same_prompts(self, scored: ScoredShard, own: ScoredShard, prompts: Prompts, is_markov: bool) -> bool:
        theirs = prompts_of(scored.shard, self._theirs)
        if own.shard.prompts.corpus.task == "prompts" and len(theirs.prompts) == len(prompts.prompts):
            theirs = replace(theirs, prompts=list(map(_with_its_space, theirs.prompts, prompts.prompts)))
        if replace(theirs, vocabulary=prompts.vocabulary) != prompts:
            return False
        # The chain of `markov` is its evaluator too, so it must be the corpus's own.
        paths = self._theirs.chain(scored.shard.prompts.corpus), self._store.chain(own.shard.prompts.corpus)
        return not is_markov or agree(*(list(read_table(path)[0].to_pydict().values()) for path in paths))

    def _generate(self, own: ScoredShard, prompts: Prompts) -> list[int]:
        """Runs the ordinary job on a few prompts, and gives their places. Each gets the noise that it got before."""
        prompt_set, store, count = own.shard.prompts, self._store, len(prompts.prompts)
        picked = sorted(self._random.sample(range(count), min(count, self._options.rerun_samples)))
        file = store.prompts(prompt_set.stem)
        replace(prompts, prompts=[prompts.prompts[place] for place in picked]).save(file, {})
        write_manifest(store.manifest("prompts", prompt_set.stem), store, [file], {})
        shard = Shard.of(own.shard.prompts, own.cells)
        generate_shard(self._layout, shard, store.manifest("generate", shard.stem), self._options.batch_size)
        return picked


def _with_its_space(theirs: Prompt, ours: Prompt) -> Prompt:
    """A reference that was stored without its space has other tokens, and may be cut at another place."""
    mended = spaced(theirs.prefix, theirs.reference)
    if mended != theirs.reference and (mended.startswith(ours.reference) or ours.reference.startswith(mended)):
        return replace(theirs, reference=ours.reference, reference_ids=ours.reference_ids)
    return theirs


def _is_reproducible(runtime: dict[str, str]) -> bool:
    return runtime["device"] == "cpu" and runtime["dtype"] != "bfloat16"
