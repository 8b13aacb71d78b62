"""Checking a store from someone else: its scores against its samples, and its counts of passes. Loads no model."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from care_eval.analysis.groups import items_of
from care_eval.decoding.budgets import count_passes
from care_eval.decoding.denoiser import Blank
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.step import DecodeSettings
from care_eval.errors import UserError
from care_eval.metrics.scorers import StoredReadings
from care_eval.notes import NOTE_COLUMNS, note
from care_eval.planning.scoring import earlier_scorer, later_corrections
from care_eval.stages.cell_scores import CellScorer
from care_eval.stages.listings import ScoredShard, prompts_of, stored_decoys
from care_eval.store.files import read_table
from care_eval.strategies.building import procedure_of
from care_eval.study.cells import Cell, version_notes
from care_eval.study.declarations.metric import added_metrics, columns_of
from care_eval.study.declarations.task import Executor
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.verify.findings import Findings, Progress
from care_eval.verify.submissions.results import REPORTED, agree

# On another processor k-means can settle elsewhere, which moves MAUVE about as much as another seed does.
_MAUVE_TOLERANCE, _MAUVE_SPREADS = 0.02, 3
_FROM_KMEANS = ("mauve", "mauve_sd", "mauve_pooled", "mauve_unfiltered", "mauve_human")
_SINCE_CORRECTED = ("scorer_version", "bigram_sq")
# Counting the passes of a cell with more steps or tokens would let a file keep its reader busy for hours.
_LARGEST_COUNTED = 4096


def check_scores(
    store: StorePaths,
    shards: list[ScoredShard],
    findings: Findings,
    progress: Progress,
    whose: str,
    exact: bool = False,
) -> None:
    """Unless `exact`, a MAUVE that another processor's k-means could have given is only remarked on."""
    total, done = sum(len(scored.cells) for scored in shards), 0
    but = ", but for those skipped below" if any(_corrected_columns(scored.shard) for scored in shards) else ""
    unscored = _unscored_metrics(store, shards)
    findings.remark(*version_notes(cell for scored in shards for cell in scored.cells))
    findings.remark(*(f"These scores are from before {name}, and lack it." for name in unscored))
    with findings.checking(f"The scores of all {total} cells follow from their samples and stored readings{but}."):
        for shard, cells in shards:
            _report_corrections(shard, store, findings)
            if shard.prompts.model.is_packed and not (shard.scoring.packed or shard.prompts.corpus.info.asks):
                findings.remark(f"{note('cut_packed', model=shard.prompts.model.name)}.")
            scorer = CellScorer(shard, store, StoredReadings(shard.scoring, store))
            prompt_ids = [prompt.prompt_id for prompt in prompts_of(shard, store).prompts]
            for cell in cells:
                samples, provenance = read_table(store.samples(cell))
                try:
                    _require_every_sample(cell, samples, prompt_ids)
                    scores, made = read_table(store.scores(cell, shard.scoring))
                    row = scorer.row(cell, samples, provenance["runtimes"], _earlier_outcomes(shard, made, store))
                    stored = scores.to_pylist()
                    if len(stored) != 1:
                        raise LookupError(f"it has {len(stored)} rows of scores")
                    row = _as_scored_then(shard, row | dict.fromkeys(columns_of(unscored)), stored[0])
                    _compare_scores(cell.stem, stored[0], row, findings, whose, exact)
                except (LookupError, UserError) as error:
                    findings.faults.append(f"{cell.stem}: {error}")
                done += 1
                progress(done / total)
            if decoys := stored_decoys(shard, store):
                try:
                    for theirs, ours in zip(decoys, scorer.decoy_rows(), strict=True):
                        where, shared = f"{shard.stem}, decoy {ours['decoy']}", {key: ours.get(key) for key in theirs}
                        _compare_scores(where, theirs, shared, findings, whose, exact)
                except (LookupError, UserError) as error:
                    findings.faults.append(f"{shard.stem}, decoys: {error}")


def _unscored_metrics(store: StorePaths, shards: list[ScoredShard]) -> list[str]:
    """The added metrics that no cell has. If any cell has one, all must."""
    scores = (read_table(store.scores(cell, shard.scoring))[0] for shard, cells in shards for cell in cells)
    has_chain = any(scored.shard.prompts.model.is_chain for scored in shards)
    return added_metrics({column for table in scores for column in table.column_names}, has_chain)


def _corrected_columns(shard: ScoreShard) -> list[str]:
    return list(dict.fromkeys(column for correction in later_corrections(shard) for column in correction.columns))


def _report_corrections(shard: ScoreShard, store: StorePaths, findings: Findings) -> None:
    if not (corrections := later_corrections(shard)):
        return
    folder, columns = shard.prompts.folder, " and ".join(_corrected_columns(shard))
    if columns:
        said = f"{columns} of {folder}, which are out of date: they are by {earlier_scorer(corrections)}."
        findings.skip(f"The marks behind {said} Score the samples again.")
    else:
        findings.remark(f"The scores of {folder} are by {earlier_scorer(corrections)}.")
    if leaks := shard.prompts.corpus.info.leaks(prompts_of(shard, store).prompts):
        findings.remark(
            f"{leaks} prompts of {shard.prompts.stem} have the item among their worked examples, as an earlier "
            "release allowed, so its scores may be too high."
        )


def _earlier_outcomes(shard: ScoreShard, made: dict[str, Any], store: StorePaths) -> Executor | None:
    """An earlier scorer made other programs of the answers, so their outcomes are not found under today's."""
    if not (shard.prompts.corpus.info.runs_code and _corrected_columns(shard)):
        return None
    (file,) = (file for file in made["readings"] if "executions" in Path(file).parts)
    outcomes: list[Any] = read_table(store.inside(file))[0]["outcome"].to_pylist()
    return lambda programs: outcomes


def _as_scored_then(shard: ScoreShard, row: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """What must hold of a stored row. A corrected column must still be the mean of its items' marks."""
    if not later_corrections(shard):
        return row
    row = {column: value for column, value in row.items() if column in (*stored, *REPORTED, *added_metrics())}
    for column in () if shard.prompts.corpus.info.stores_marks else _corrected_columns(shard):
        marks = stored[items_of(column)]
        if len(marks) != row["n"] or not set(marks) <= {0, 1}:
            raise LookupError(f"{column} does not have a mark of 0 or 1 for each item")
        row |= {column: sum(marks) / len(marks), items_of(column): marks}
    return row


def _require_every_sample(cell: Cell, samples: pa.Table, prompt_ids: list[int]) -> None:
    present = samples["prompt_id"].to_pylist()
    if dropped := sorted(set(prompt_ids) - set(present)):
        raise LookupError(f"the sample of prompt {dropped[0]} was dropped: {len(present)} of {len(prompt_ids)} remain")
    if present != prompt_ids or len(set(present)) < len(present):
        raise LookupError("it does not have one sample for each prompt")
    # A benchmark may have fewer items than were asked for.
    if not cell.prompts.corpus.info.whole_prompts and len(present) != cell.prompts.samples:
        raise LookupError(f"samples were dropped or added: it has {len(present)}, of {cell.prompts.samples}")


def _compare_scores(
    cell: str, row: dict[str, Any], computed: dict[str, Any], findings: Findings, whose: str, exact: bool
) -> None:
    leeway = max(_MAUVE_TOLERANCE, _MAUVE_SPREADS * (computed["mauve_sd"] or 0))
    # A score that is left out would drop its seed from a mean.
    required = [*REPORTED, *added_metrics()]
    if computed.get("scorer_version", 1) > 1:
        required += _SINCE_CORRECTED
    for column, theirs in (dict.fromkeys(required) | row).items():
        ours = computed.get(column)
        if column in NOTE_COLUMNS or agree(ours, theirs):
            continue
        said = f"{cell}: {column} is {theirs!s:.200} in the {whose}, but its samples give {ours!s:.200}"
        gap = abs(ours - theirs) if isinstance(ours, float) and isinstance(theirs, float) else math.inf
        if not (column in _FROM_KMEANS and gap <= leeway):
            findings.faults.append(said)
        elif exact:
            advice = "If it was scored on another kind of processor, give --inexact"
            findings.faults.append(f"{said}, within the noise of k-means. {advice}")
        else:
            findings.remark(f"{said}, within the noise of k-means")


def check_passes(store: StorePaths, shards: list[ScoredShard], findings: Findings) -> list[Cell]:
    """Counts each cell's passes again on a model that knows nothing. Gives the cells that this cannot be done for."""
    cells = [cell for scored in shards for cell in scored.cells]
    countable = {cell.key: cell for cell in cells if _is_countable(cell) and not _has_own_blocks(cell, store)}
    if countable:
        with findings.checking(f"The passes of {len(countable)} cells were counted again, and are as recorded."):
            for cell in countable.values():
                findings.faults += _miscounts(cell, read_table(store.samples(cell))[0])
    return [cell for cell in cells if cell.key not in countable]


def _has_own_blocks(cell: Cell, store: StorePaths) -> bool:
    """Such a model's passes depend on each prompt's length. Only its samples show that a fine-tune is one."""
    if (model := cell.prompts.model).family != "auto" or model.block_size:
        return model.has_blocks
    samples = read_table(store.samples(cell))[0]
    return "blocks" in samples.column_names and not samples["blocks"].null_count


def _is_countable(cell: Cell) -> bool:
    small = max(cell.steps, cell.prompts.generate_tokens) <= _LARGEST_COUNTED
    return small and not cell.strategy.is_adaptive


def _miscounts(cell: Cell, samples: pa.Table) -> Iterator[str]:
    strategy, steps, length, model = cell.strategy, cell.steps, cell.prompts.generate_tokens, cell.prompts.model
    prompt_ids, recorded = samples["prompt_id"].to_pylist(), samples["nfe"].to_pylist()
    procedure = procedure_of(strategy)
    cost = count_passes(procedure, length, steps)
    if set(recorded) == {cost.max_nfe} == {cost.mean_nfe}:
        return
    # The count may be random, and then it follows from each sample's own noise.
    blank = Blank()
    blank.cacheable = model.family not in ("plugin", "autoregressive") and not model.soft_masking
    settings, noise = DecodeSettings(length, steps, **cell.axes), Noise(cell.prompts.seed, prompt_ids)
    counted = generate(blank, [()] * len(prompt_ids), procedure, settings, noise).nfe.tolist()
    if wrong := [each for each in zip(prompt_ids, recorded, counted, strict=True) if each[1] != each[2]]:
        prompt, theirs, ours = wrong[0]
        yield (
            f"{cell.stem}: the NFE of {len(wrong)} of {len(recorded)} samples is misstated. "
            f"Prompt {prompt} has {theirs}, but {strategy} takes {ours} passes"
        )
