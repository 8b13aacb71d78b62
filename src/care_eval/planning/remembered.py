"""The files that a study was planned with. They count by their content, and may have moved or never been here."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

from care_eval.planning.registry import Registry
from care_eval.planning.union import changed
from care_eval.plugins.catalogue import TaskPlugin, scoring_entry
from care_eval.study.config import Config, Grid
from care_eval.study.keys import slug
from care_eval.study.specs import MetricPlugin, ModelSpec
from care_eval.study.strategies import StrategyPlugin

Plugin = StrategyPlugin | ModelSpec | TaskPlugin | MetricPlugin
#: By kind and name. The kinds are the keys of a grid, and `metrics`.
Plugins = dict[tuple[str, str], Plugin]
# A merged study's files are said to lie here, where there is nothing, so that none is read or run unless it is given.
_ELSEWHERE = "/elsewhere/"
_FILE_KEYS = ("models", "template", "data", "shots")


def elsewhere(path: object, fingerprint: object) -> str:
    """The name stays, since tables show it."""
    name = Path(str(path)).name
    return f"{_ELSEWHERE}{slug(str(fingerprint))}/{name if name.strip('.') else slug(name)}"


def is_elsewhere(path: object) -> bool:
    return str(path).startswith(_ELSEWHERE)


def plugins_in(registry: Registry) -> Plugins:
    found: Plugins = {("strategies", name): plugin for name, plugin in registry.strategies.plugins.items()}
    found |= {("models", name): entry for name, entry in registry.entries.items() if isinstance(entry, ModelSpec)}
    found |= {("tasks", name): task for name, task in registry.scoring.tasks.items()}
    return found | {("metrics", metric.name): metric for metric in registry.scoring.metrics}


def version_of(plugin: Plugin) -> str | None:
    """The fingerprint that its results are stored under."""
    return plugin.prompts.fingerprint if isinstance(plugin, TaskPlugin) else plugin.fingerprint


def with_plugins(config: Config, plugins: Plugins) -> Config:
    """The config with these plug-ins and no others, each as it is described here and not as its file is."""
    kept = {key: text for key, text in config.fingerprints.items() if text[:1] != "{" and not key.endswith("::scoring")}
    files: dict[str, list[TaskPlugin | MetricPlugin]] = {}
    for plugin in plugins.values():
        if isinstance(plugin, TaskPlugin | MetricPlugin):
            # An installed task of lm-eval has no file, and is kept under its name.
            code = plugin.scorer if isinstance(plugin, TaskPlugin) else plugin
            files.setdefault(code.source or code.name, []).append(plugin)
            continue
        kept[f"{plugin.source}::{plugin.class_name}"] = plugin.to_json()
        if not (isinstance(plugin, StrategyPlugin) and plugin.module):
            files.setdefault(str(plugin.source), [])
    # Release 0.1.0 kept a digest of each file's bytes, for which its classes now stand.
    kept = {key: text for key, text in kept.items() if key not in config.plugins}
    kept |= {f"{file}::scoring": scoring_entry(scoring) for file, scoring in files.items() if scoring}
    paths = tuple(file for file in files if Path(file).is_absolute())
    return config.model_copy(update={"plugins": paths, "fingerprints": kept})


def relocated(grids: Iterable[Grid], others: Iterable[Mapping[str, Any]], registry: Registry) -> list[Grid]:
    """The grids' models, templates and data get the names that `others` have for the same content."""
    others = [{"models": [name for kind, name in plugins_in(registry) if kind == "models"]}, *others]
    names = {
        _content(key, name, registry): name for other in others for key in _FILE_KEYS for name in _named(other, key)
    }
    moved = []
    for grid in grids:
        keys: dict[str, Any] = {}
        for key in _FILE_KEYS:
            if own := [names.get(_content(key, name, registry), name) for name in _named(dict(grid), key)]:
                keys[key] = own[0] if key in ("data", "shots") else own
        task = registry.scoring.tasks.get(grid.tasks[0])
        if is_elsewhere(grid.data) and task and task.data:
            is_its_own = _content("data", task.data, registry) == _content("data", str(grid.data), registry)
            keys["data"] = None if is_its_own else keys["data"]
        moved.append(changed(grid, keys))
    return moved


def _named(grid: Mapping[str, Any], key: str) -> list[str]:
    given = grid.get(key) or []
    return [given] if isinstance(given, str) else list(given)


def _content(key: str, name: str, registry: Registry) -> Hashable:
    if key == "models":
        # A checkpoint that has written from left to right is recorded as autoregressive.
        model = registry.resolve(name)
        return identity_of(model.as_autoregressive() if model.family == "auto" else model)
    if key == "template":
        return template.key if (template := registry.template(name)) else None
    # ParallelBench's data is a folder, or a word.
    return registry.fingerprint(name) if name in registry.fingerprints or Path(name).is_file() else name


def identity_of(model: ModelSpec) -> Hashable:
    """Models that agree in this give the same cells and scores, wherever their files lie."""
    return model.key, model.chat, model.chat_format, model.thinking, model.is_packed
