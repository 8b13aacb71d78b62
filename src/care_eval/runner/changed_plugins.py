"""The plug-ins that are no longer what a study's results were made with. None of them is run."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from care_eval.errors import UserError, describe_error
from care_eval.planning.plan import Plan
from care_eval.planning.registry import Registry
from care_eval.planning.remembered import is_elsewhere, plugins_in
from care_eval.plugins.catalogue import TaskPlugin
from care_eval.stages.listings import shards_by_seed, strategy_plugins
from care_eval.stages.record import record_in
from care_eval.store.files import DamagedFile
from care_eval.study.layout import Layout
from care_eval.study.shards import ScoreShard
from care_eval.study.specs import ModelSpec, PluginCode
from care_eval.study.strategies import StrategyPlugin

Plugin = ModelSpec | PluginCode | StrategyPlugin


def planned_plugins(plan: Plan) -> list[Plugin]:
    return [*(plugin for shard in plan.shards for plugin in shard.plugins), *_besides_strategies(plan.score_shards)]


def plugins_of_tables(layout: Layout, study: str) -> list[Plugin]:
    """Those behind the folder's tables, as far as the store has their jobs."""
    if record := record_in(layout.stored_record(study)):
        with suppress(DamagedFile):
            shards = shards_by_seed(layout.store, record).values()
            return [*strategy_plugins(layout.store, record).values(), *_besides_strategies(shards)]
    return []


def _besides_strategies(shards: Iterable[ScoreShard]) -> Iterator[Plugin]:
    for shard in shards:
        model = shard.prompts.model if shard.prompts.model.family == "plugin" else None
        yield from filter(None, (model, shard.prompts.corpus.plugin, shard.scoring.scorer, *shard.scoring.metrics))


def changed_plugins(plugins: Iterable[Plugin], layout: Layout) -> dict[tuple[str, str], str]:
    """By name and file: why it cannot be read, or nothing if it can. It counts as changed where a new run's keys do."""
    changed = {}
    # lm-eval's own tasks have no file, and nor have the plug-ins of a study that was merged in.
    have_files = (each for each in plugins if each.source and not is_elsewhere(each.source))
    for plugin in {(each.name, each.fingerprint): each for each in have_files}.values():
        try:
            if plugin.fingerprint not in _fingerprints_today(plugin, layout):
                changed[plugin.name, str(plugin.source)] = ""
        except (UserError, OSError) as error:
            changed[plugin.name, str(plugin.source)] = describe_error(error)
    return changed


def _fingerprints_today(plugin: Plugin, layout: Layout) -> set[str | None]:
    is_installed = isinstance(plugin, StrategyPlugin) and plugin.module
    registry = Registry(plugins=[] if is_installed else [str(plugin.source)], layout=layout)
    if is_installed:
        registry.strategies.catalogue()
    found = plugins_in(registry).values()
    parts = ((each.prompts, each.scorer) if isinstance(each, TaskPlugin) else (each,) for each in found)
    return {part.fingerprint for each in parts for part in each}
