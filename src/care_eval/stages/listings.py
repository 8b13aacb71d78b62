"""The manifests of generation and scoring: the cells that a job has finished, and those that it lacks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from care_eval.errors import UserError
from care_eval.planning.jobs import Jobs
from care_eval.planning.plan import TimingJob
from care_eval.planning.record import StudyRecord
from care_eval.stages.failures import Failure, Failures, failures_in
from care_eval.store.files import DamagedFile, read_json, read_table
from care_eval.store.format1 import read_shard, shard_json
from care_eval.store.manifests import check_manifest, read_manifest, write_manifest
from care_eval.store.samples import is_generated, known_cell, least_if_unmet, saved_files, stored_search
from care_eval.study.cells import Cell
from care_eval.study.declarations.axis import without_defaults
from care_eval.study.declarations.metric import added_metrics
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Shard
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import STRATEGIES, parse_strategy
from care_eval.tasks.prompts import Prompts


def has_work(jobs: Jobs, job: Shard | ScoreShard) -> bool:
    """A job whose cells are all stored only rewrites its manifest, and loads nothing."""
    store = jobs.layout.store
    known = (known_cell(store, cell) for cell in jobs.cells_in(job) if least_if_unmet(store, cell) is None)
    if isinstance(job, Shard):
        return not all(cell and store.samples(cell).exists() for cell in known)
    lacks_decoys = job.has_decoys and not store.decoys(job.prompts, job.scoring).exists()
    return lacks_decoys or not all(cell and store.scores(cell, job.scoring).exists() for cell in known)


def list_samples(
    store: StorePaths, shard: Shard, manifest: Path, items: int, failures: Failures, details: Mapping[str, Any]
) -> list[Failure]:
    """Writes the manifest from what the store holds, and gives the cells that it lacks."""
    whole = {cell.key: cell for cell in shard.work if is_generated(store, cell)}
    lost = [failures.entry(cell, known_cell(store, cell)) for cell in shard.work if cell.key not in whole]
    cells, searches, budgets, unmet = [cell for cell in shard.cells if cell.key in whole], [], [], []
    for cell in (cell for cell in shard.budget_cells if cell.key in whole):
        found, text, amount = stored_search(store, cell), cell.strategy.text, cell.limit.amount
        searches.append(store.budget(cell))
        if (known := known_cell(store, cell)) is None:
            unmet.append({"strategy": text, "budget": amount, "least": found["least"]} | without_defaults(cell.axes))
            continue
        cells.append(known)
        budget = {"cell": known.key, "strategy": text, "nfe": amount, "saturated": found["saturated"]}
        dial = {"dial": "=".join(cell.strategy.with_dial(found["dial"]).written[-1])} if cell.searched_dial else {}
        budgets.append(budget | {"by_steps": known.key in whole} | dial)
    resolved = Shard.of(shard.prompts, cells)
    files = [*map(store.samples, resolved.cells), *searches]
    files += filter(Path.exists, store.choices(shard.prompts, shard.likelihood_draws, items))
    listed = {"shard": shard_json(resolved), "budgets": budgets, **details, **_if_any(failed=lost, unmet=unmet)}
    write_manifest(manifest, store, files, listed)
    return lost


def list_piece(
    store: StorePaths, shard: Shard, manifest: Path, items: int, failures: Failures, details: Mapping[str, Any]
) -> None:
    """The manifest of a search or a piece lists the files that hold its work, so it is done again if one is lost."""
    is_search = shard.stage == "search"
    work = shard.searched if is_search else shard.work
    found = [(cell, known_cell(store, cell)) for cell in work if least_if_unmet(store, cell) is None]
    lost = [failures.entry(cell, known) for cell, known in found if known is None or known in failures]
    files = [store.budget(cell) for cell in work if cell.limit.is_budget]
    resolved = Shard.of(shard.prompts, [known for _, known in found if known])
    if not is_search:
        files += [file for cell in resolved.cells for file in saved_files(store, cell)]
        files += store.choices(shard.prompts, shard.likelihood_draws, items)
    listed = {"shard": shard_json(resolved), **details, **_if_any(failed=lost)}
    write_manifest(manifest, store, list(filter(Path.exists, files)), listed)


def is_piece_done(store: StorePaths, manifest: Path) -> bool:
    with suppress(DamagedFile):
        return not check_manifest(manifest, store, trust_times=True)[1].get("failed")
    return False


class Generated(NamedTuple):
    """What the manifests of some generation jobs say together."""

    cells: list[Cell]
    #: Each names the cell that serves it by its key.
    budgets: list[dict[str, Any]]
    unmet: list[dict[str, Any]]
    failed: list[Failure]

    def budgets_among(self, cells: Sequence[Cell]) -> list[dict[str, Any]]:
        """Those that these cells serve, each with its cell's place among them."""
        places = {cell.key: place for place, cell in enumerate(cells)}
        return [budget | {"cell": places[budget["cell"]]} for budget in self.budgets if budget["cell"] in places]


def generated_for(job: ScoreShard | TimingJob, store: StorePaths) -> Generated:
    manifests = [read_manifest(store.manifest("generate", stem), store)[1] for stem in job.shards]
    # Another shard's budget may have led to the same cell.
    cells: dict[str, Cell] = {}
    budgets, unmet, by_steps = [], [], set()
    for details in manifests:
        held, own = {cell.key: cell for cell in read_shard(details["shard"]).cells}, details.get("budgets", [])
        cells |= held
        by_steps |= held.keys() - {budget["cell"] for budget in own if not budget["by_steps"]}
        budgets += own
        unmet += details.get("unmet", [])
    budgets = [budget | {"by_steps": budget["cell"] in by_steps} for budget in budgets]
    return Generated(list(cells.values()), budgets, unmet, failures_in(manifests))


def list_scores(
    store: StorePaths,
    shard: ScoreShard,
    manifest: Path,
    provenances: Mapping[str, Mapping[str, Any]],
    failures: Failures,
    details: Mapping[str, Any],
    decoy_files: Sequence[Path] = (),
) -> list[Failure]:
    """Returns the cells that have no entry among the `provenances`. The manifest adds generation's failures."""
    generated = generated_for(shard, store)
    scored = [cell for cell in generated.cells if cell.key in provenances]
    lost = [failures.entry(cell) for cell in generated.cells if cell.key not in provenances]
    readings = sorted({file for provenance in provenances.values() for file in provenance["readings"]})
    files = [*(store.scores(cell, shard.scoring) for cell in scored), *map(store.inside, readings)]
    files += [file for file in decoy_files if file not in files]
    listed = {"shard": shard.to_json(), "cells": len(scored), "budgets": generated.budgets_among(scored)}
    listed |= {"metrics": added} if (added := added_metrics()) else {}
    listed |= {"lacks_decoys": True} if shard.has_decoys and scored and not decoy_files else {}
    listed |= {**details, **_if_any(failed=generated.failed + lost, unmet=generated.unmet)}
    write_manifest(manifest, store, files, listed)
    return lost


def _if_any(**lists: list[Any]) -> dict[str, Any]:
    return {name: each for name, each in lists.items() if each}


def is_scored(store: StorePaths, study: StudyRecord) -> bool:
    return all(store.manifest("score", stem).exists() for stem in study.score_shards)


def strategy_plugins(store: StorePaths, study: StudyRecord) -> dict[str, StrategyPlugin]:
    """The plug-ins as they were when they wrote, by name. A clone has a study's tables without them."""
    found: dict[str, StrategyPlugin] = {}
    for stem in study.score_shards:
        with suppress(DamagedFile):
            for job in ScoreShard.model_validate_json(read_json(store.manifest("score", stem))["shard"]).shards:
                shard = read_shard(read_json(store.manifest("generate", job))["shard"])
                found |= {plugin.name: plugin for plugin in shard.plugins}
    return found


def failed_cells(store: StorePaths, study: StudyRecord) -> list[Failure]:
    return failures_in(read_json(store.manifest("score", stem)) for stem in study.score_shards)


def unmet_in(store: StorePaths, study: StudyRecord) -> list[dict[str, Any]]:
    """The budgets that cannot be met, once for each seed, with what the study knows of their settings."""
    found = []
    for details in (read_json(store.manifest("score", stem)) for stem in study.score_shards):
        for unmet in details.get("unmet", ()):
            prompts = ScoreShard.model_validate_json(details["shard"]).prompts
            setup, sizes = prompts.setup_key, prompts.model_dump(include={"prefix_tokens", "generate_tokens"})
            names = {"model": study.labels.get(setup, prompts.model.name), "task": prompts.corpus.task}
            names |= {"corpus": study.corpora[setup], "template": study.templates.get(setup, "")}
            found.append(names | sizes | {"n": prompts.expected_samples, "setup": setup} | unmet)
    return found


def nothing_to_tabulate(store: StorePaths, study: StudyRecord) -> UserError:
    # Imported late, since the Snakefile must not wait for pandas.
    from care_eval.analysis.unspent import nothing_is_met

    if (unmet := unmet_in(store, study)) and not failed_cells(store, study):
        return nothing_is_met(unmet)
    return UserError("No cell was finished, so there is nothing to tabulate.")


def require_whole(store: StorePaths, study: StudyRecord, what: str) -> None:
    if failed := failed_cells(store, study):
        raise UserError(
            f"No {what} is made of a partial study. Run again once its {len(failed):,} failures are mended."
        )


class ScoredShard(NamedTuple):
    shard: ScoreShard
    cells: list[Cell]

    @property
    def plugins(self) -> list[ModelSpec | StrategyPlugin]:
        model, strategies = self.shard.prompts.model, self.strategy_plugins
        return [model, *strategies] if model.family == "plugin" else [*strategies]

    @property
    def strategy_plugins(self) -> list[StrategyPlugin]:
        return [part for cell in self.cells if cell.strategy.plugin for part in cell.strategy.plugin.parts]


def shards_by_seed(store: StorePaths, study: StudyRecord) -> dict[tuple[str, int], ScoreShard]:
    """The study's scoring jobs, by the `setup` and `seed` of their cells."""
    manifests = (read_json(store.manifest("score", stem)) for stem in study.score_shards)
    shards = (ScoreShard.model_validate_json(manifest["shard"]) for manifest in manifests)
    return {(shard.prompts.setup_key, shard.prompts.seed): shard for shard in shards}


def scored_shards(store: StorePaths, study: StudyRecord) -> list[ScoredShard]:
    """The manifests may be anyone's, so each must be the one that its own settings lead to."""
    found: dict[str, ScoredShard] = {}
    for stem in study.score_shards:
        manifest = store.manifest("score", stem)
        files, details = read_manifest(manifest, store)
        shard = ScoreShard.model_validate_json(details["shard"])
        if shard.stem != stem:
            raise DamagedFile(manifest, "its settings are not the ones that it is named by")
        if shard.prompts.key in found:
            raise DamagedFile(manifest, "its cells are in the study twice")
        generated = generated_for(shard, store)
        cells, budgets = generated.cells, generated.budgets_among(generated.cells)
        if (
            (len(cells), budgets) != (details["cells"], details.get("budgets", []))
            or generated.unmet != details.get("unmet", [])
            or any(cell.prompts.key != shard.prompts.key or cell.prompts.stem != shard.prompts.stem for cell in cells)
            or files[: len(cells)] != [store.scores(cell, shard.scoring) for cell in cells]
            or not all(_leads_to(budget, cells[budget["cell"]]) for budget in budgets)
        ):
            raise DamagedFile(manifest, "it lists other cells than were generated")
        found[shard.prompts.key] = scored = ScoredShard(shard, cells)
        if any(plugin.name in STRATEGIES for plugin in scored.strategy_plugins):
            raise DamagedFile(manifest, "a plug-in has the name of a built-in strategy")
    return list(found.values())


def _leads_to(budget: Mapping[str, Any], cell: Cell) -> bool:
    """Whether a manifest's budget names the strategy of its cell, and the setting that the cell has."""
    asked = replace(parse_strategy(budget["strategy"]), plugin=cell.strategy.plugin)
    if "dial" not in budget:
        return cell.strategy in (asked.stored, asked.at_steps)
    setting, _, value = budget["dial"].partition("=")
    is_searched = asked.open_dial and asked.open_dial.setting == setting and cell.steps == cell.prompts.generate_tokens
    return bool(is_searched) and asked.with_dial(value).at_steps == cell.strategy


def stored_decoys(shard: ScoreShard, store: StorePaths) -> list[dict[str, Any]]:
    """A row of scores for each decoy. There is none if an earlier release scored the shard, or if they failed."""
    file = store.decoys(shard.prompts, shard.scoring)
    listed = [entry["path"] for entry in read_json(store.manifest("score", shard.stem))["files"]]
    return read_table(file)[0].to_pylist() if store.relative(file) in listed else []


def prompts_of(shard: Shard | ScoreShard | TimingJob, store: StorePaths) -> Prompts:
    return Prompts.load(read_manifest(store.manifest("prompts", shard.prompts.stem), store)[0][0])
