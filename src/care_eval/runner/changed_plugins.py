"""The plug-ins that are no longer what a study's results were made with. None of them is run."""

from care_eval.errors import UserError, describe_error
from care_eval.planning.plan import Plan
from care_eval.planning.registry import Registry
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.fingerprints import is_elsewhere
from care_eval.study.layout import Layout
from care_eval.study.specs import AnyCode, TaskPlugin


def changed_plugins(plan: Plan, layout: Layout) -> dict[tuple[str, str], str]:
    """By name and file: why it cannot be read, or nothing if it can. It counts as changed where a new run's keys do."""
    plugins: list[AnyCode | None] = [plugin for shard in plan.shards for plugin in shard.plugins]
    for job in plan.score_shards:
        plugins += [job.prompts.corpus.plugin, job.scoring.scorer, *job.scoring.metrics]
        plugins += [job.prompts.model] if job.prompts.model.family == "plugin" else []
    changed = {}
    # lm-eval's own tasks have no file, and nor have the plug-ins of a study that was merged in.
    have_files = (each for each in plugins if each and each.source and not is_elsewhere(each.source))
    for plugin in {(each.name, each.fingerprint): each for each in have_files}.values():
        try:
            if plugin.fingerprint not in _fingerprints_today(plugin, layout):
                changed[plugin.name, str(plugin.source)] = ""
        except (UserError, OSError) as error:
            changed[plugin.name, str(plugin.source)] = describe_error(error)
    return changed


def _fingerprints_today(plugin: AnyCode, layout: Layout) -> set[str | None]:
    is_installed = isinstance(plugin, StrategyPlugin) and plugin.module
    registry = Registry(plugins=[] if is_installed else [str(plugin.source)], layout=layout)
    if is_installed:
        registry.plugins.add_installed()
    found = registry.plugins.by_kind.values()
    parts = ((each.prompts, each.scorer) if isinstance(each, TaskPlugin) else (each,) for each in found)
    return {part.fingerprint for each in parts for part in each}
