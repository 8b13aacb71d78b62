"""A stored study's jobs and cells, as its manifests name them."""

from typing import NamedTuple

from care_eval.planning.record import StudyRecord
from care_eval.stages.listings import generated_for, unmet_for
from care_eval.store.files import DamagedFile
from care_eval.store.manifests import read_manifest
from care_eval.study.cells import Cell
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import ModelSpec
from care_eval.study.strategies import STRATEGIES, StrategyPlugin, parse_strategy
from care_eval.tasks.prompts import Prompts


class ScoredShard(NamedTuple):
    shard: ScoreShard
    cells: list[Cell]

    @property
    def plugins(self) -> list[ModelSpec | StrategyPlugin]:
        model = self.shard.prompts.model
        strategies = (part for cell in self.cells if cell.strategy.plugin for part in cell.strategy.plugin.parts)
        return [*[model] * (model.family == "plugin"), *strategies]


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
        cells, budgets = generated_for(shard, store)
        if (
            (len(cells), budgets) != (details["cells"], details.get("budgets", []))
            or unmet_for(shard, store) != details.get("unmet", [])
            or any(cell.prompts.key != shard.prompts.key or cell.prompts.stem != shard.prompts.stem for cell in cells)
            or files[: len(cells)] != [store.scores(cell, shard.scoring) for cell in cells]
            or any(parse_strategy(budget["strategy"]).stored != cells[budget["cell"]].strategy for budget in budgets)
        ):
            raise DamagedFile(manifest, "it lists other cells than were generated")
        if any(
            part.name in STRATEGIES for cell in cells if cell.strategy.plugin for part in cell.strategy.plugin.parts
        ):
            raise DamagedFile(manifest, "a plug-in has the name of a built-in strategy")
        found[shard.prompts.key] = ScoredShard(shard, cells)
    return list(found.values())


def prompts_of(shard: ScoreShard, store: StorePaths) -> Prompts:
    return Prompts.load(read_manifest(store.manifest("prompts", shard.prompts.stem), store)[0][0])
