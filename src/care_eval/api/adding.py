"""`run --add`: the study of a folder, with what the options name added to it.

What the options name is read as it is now. All else stays as it was planned, so that its cells stay the study's.
"""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from care_eval.errors import UserError
from care_eval.planning.given import grown, portable, relocated, study_keys
from care_eval.planning.grids import cells_in
from care_eval.planning.options import RunOptions
from care_eval.planning.plan import Plan, plan_study
from care_eval.planning.registry import Registry
from care_eval.planning.union import narrowed, union, with_keys
from care_eval.plugins.catalogue import Plugins, version_of, with_plugins
from care_eval.records import print_note
from care_eval.runner.changed_plugins import changed_plugins
from care_eval.runner.last_study import STUDY, last_profile, last_study
from care_eval.store.samples import is_generated
from care_eval.study.cells import Cell
from care_eval.study.config import Config, Grid, Resources, Study, Tuning
from care_eval.study.fingerprints import absolute, is_elsewhere, require_unchanged
from care_eval.study.layout import Layout
from care_eval.study.shards import ScoreShard, Shard
from care_eval.study.specs import MetricPlugin, ModelSpec, PluginCode
from care_eval.study.strategies import parse_strategy

_GIVE_A_COPY = "which came by a merge. Give your copy with --plugin, --model, --data or --shots"


def grown_study(options: RunOptions) -> tuple[Config, Plan, Registry]:
    before = last_study(options.outputs, wait=not options.dry_run)
    old = Registry.of(before, options.outputs)
    earlier = plan_study(before, STUDY, old)
    config = _read_anew(before.model_copy(update={"fingerprints": old.fingerprints}), old.plugins.by_kind, options)
    registry, study = Registry.of(config, options.outputs), config.studies[STUDY]
    given = portable(options.keys_of(Grid), registry)
    keys = _study_keys(study, options, registry)
    grids = relocated(study.grids, [given], registry)
    larger = grown(grids, given, registry, study.tuning is not None)
    study = with_keys(study, keys | {"grids": _without_absent(grids, larger, config, registry)})
    changed = {key: value for key, value in options.keys_of(Resources).items() if value}
    resources = config.resources.model_copy(update=changed)
    shared = {"resources": resources, "batch_size": options.batch_size or config.batch_size}
    config = config.model_copy(update={"studies": {STUDY: study}, **shared})
    plan = plan_study(config, STUDY, registry)
    _require_files(plan, registry.layout)
    _require_timeable(plan, registry.layout)
    _require_profile(plan, options)
    if plan.record == earlier.record:
        print_note(f"The study in {options.outputs} has all of that already")
    return config, plan, registry


def _read_anew(config: Config, plugins: Plugins, options: RunOptions) -> Config:
    """A plug-in that is not named keeps its version, though its file is given, and moves there if that is the same."""
    strategies = [each for text in options.keys_of(Grid).get("strategies", ()) for each in _with_order(text)]
    named = {("strategies", name) for name in strategies}
    named |= {("models", name) for name in options.model or ()}
    named |= {("tasks", name) for name in options.keys_of(Grid).get("tasks", ())}
    layout, now = Layout(options.outputs), dict(plugins)
    installed = Registry(layout=layout)
    if any(kind == "strategies" for kind, _ in plugins):
        installed.plugins.add_installed()
    own = installed.plugins.by_kind
    for file in config.plugins if named else ():
        # It may be gone, or half edited, and is not needed for the cells that are stored.
        with suppress(UserError):
            own |= Registry(plugins=[file], layout=layout).plugins.by_kind
    given = Registry(plugins=options.plugin, layout=layout).plugins.by_kind
    for key, plugin in (own | given).items():
        is_same = key in plugins and version_of(plugin) == version_of(plugins[key])
        is_offered = key in given and (key not in plugins or is_same or isinstance(plugin, MetricPlugin))
        if key in named or is_offered or (is_same and is_elsewhere(getattr(plugins[key], "source", ""))):
            now[key] = plugin
            if key in plugins and not is_same:
                print_note(f"{key[1]} has changed, and the study now has it as it is. Its earlier results stay stored")
    config = with_plugins(config, now)
    texts = [*(options.model or ()), *(options.template or ()), options.data, options.shots]
    places = (text.rpartition("=")[2] for text in (*texts, options.evaluator, options.featurizer) if text)
    paths = {path for path in map(absolute, places) if Path(path).exists()}
    kept = {key: text for key, text in config.fingerprints.items() if key.partition("::")[0] not in paths}
    return config.model_copy(update={"fingerprints": kept})


def _with_order(text: str) -> list[str]:
    strategy = parse_strategy(text)
    return [strategy.name, (strategy.order or strategy).name]


def _study_keys(study: Study, options: RunOptions, registry: Registry) -> dict[str, Any]:
    """A switch that is off was not given."""
    keys = {key: value for key, value in study_keys(options, registry).items() if value}
    if "products" in keys:
        keys["products"] = study.products and (*study.products, *keys["products"])
    if study.tuning is not None:
        metric = {"metric": options.tune} if isinstance(options.tune, str) else {}
        keys["tuning"] = dict(study.tuning) | metric | options.keys_of(Tuning)
    elif options.tune or options.tune_samples:
        raise UserError("This study is not tuned, and a tuned one runs on other documents. Give it its own --outputs.")
    return keys


def _without_absent(grids: list[Grid], larger: list[Grid], config: Config, registry: Registry) -> list[Grid]:
    """What came by a merge, and whose files were not given since, stays as it is."""
    absent: dict[str, None] = {}

    def is_here(part: Grid) -> bool:
        files = [file for cell in cells_in(part, config, registry) for file in _files_of(cell) if is_elsewhere(file)]
        if files and union([*grids, part]) != grids:
            absent.update(dict.fromkeys(Path(str(file)).name for file in files))
        return not files

    possible = [part for grid in larger for part in narrowed(grid, is_here, ("models", "tasks", "strategies"))]
    if not absent:
        return larger
    advice = f"{', '.join(absent)}, {_GIVE_A_COPY}"
    if (kept := union([*grids, *possible])) == grids:
        raise UserError(f"Nothing can be added without {advice}.")
    print_note(f"Nothing is added that needs {advice}")
    return kept


def _files_of(cell: Cell) -> Iterator[str | None]:
    model, corpus = cell.prompts.model, cell.prompts.corpus
    yield from (model.source, model.adapter, corpus.data, corpus.shots, corpus.plugin.source if corpus.plugin else None)
    yield from (part.source for part in (cell.strategy.plugin.parts if cell.strategy.plugin else ()))


def untimed_shards(plan: Plan, layout: Layout) -> set[str]:
    """The stems of those whose timing is asked for, and is not stored."""
    return {stem for job in plan.timings if not layout.store.manifest("time", job.stem).exists() for stem in job.shards}


def _require_timeable(plan: Plan, layout: Layout) -> None:
    """A timing decodes every cell again."""
    due = untimed_shards(plan, layout)
    files = (file for shard in plan.shards if shard.stem in due for cell in shard.work for file in _files_of(cell))
    if absent := next(filter(is_elsewhere, files), None):
        raise UserError(f"The study cannot be timed without {Path(absent).name}, {_GIVE_A_COPY}.")


def _require_profile(plan: Plan, options: RunOptions) -> None:
    """A profile can run commands, so none is taken from a folder. Forgotten, it would put the jobs on a login node."""
    if options.profile or options.cores or options.dry_run or not (profile := last_profile(options.outputs)):
        return
    layout = Layout(options.outputs)
    if untimed_shards(plan, layout) or not all(is_generated(layout.store, cell) for cell in plan.work):
        raise UserError(
            f"This study ran with --profile {shlex.join(profile)}. Give that again, or --cores N to generate here."
        )


def require_scorers(jobs: Iterable[ScoreShard], but_for: Iterable[ScoreShard] = ()) -> None:
    """One that came by a merge is not here. Those of the jobs `but_for` need not be."""
    spared = {scorer.fingerprint for job in but_for for scorer in _scorers_of(job)}
    for scorer in (scorer for job in jobs for scorer in _scorers_of(job)):
        if is_elsewhere(scorer.source) and scorer.fingerprint not in spared:
            raise UserError(
                f"New cells are scored by {Path(str(scorer.source)).name}, which came by a merge. Give your copy to "
                "`run --add`, with --evaluator, --featurizer or --plugin."
            )


def _scorers_of(job: ScoreShard) -> list[ModelSpec | PluginCode]:
    return [*job.scoring.networks, *job.scoring.metrics, *filter(None, [job.scoring.scorer])]


def _require_files(plan: Plan, layout: Layout) -> None:
    """New cells must be made and scored by the files behind the old ones. Their jobs would only fail."""
    new = [cell for cell in plan.work if not is_generated(layout.store, cell)]
    unscored = {cell.prompts.key for cell in new}
    jobs = [job for job in plan.score_shards if job.prompts.key in unscored]
    require_scorers(jobs)
    needed = replace(plan, shards=[Shard.of(cell.prompts, [cell]) for cell in new], score_shards=jobs)
    if changed := changed_plugins(needed, layout):
        name, file = min(changed)
        raise _changed(file, name, "--strategy, --model or --tasks, or a metric's file with --plugin")
    files = {each: job.prompts.folder for job in jobs for each in _read_by(job, layout)}
    for (file, fingerprint, flag), name in files.items():
        try:
            require_unchanged(Path(file), fingerprint)
        except UserError:
            raise _changed(file, name, flag) from None


def _read_by(job: ScoreShard, layout: Layout) -> list[tuple[str, str, str]]:
    """The weights and the data that the cells need, each with its fingerprint and its flag."""
    model, corpus, scoring = job.prompts.model, job.prompts.corpus, job.scoring
    models = {"--model": model, "--evaluator": scoring.evaluator, "--featurizer": scoring.featurizer}
    files = [(each.source, each.fingerprint, flag) for flag, each in models.items() if each.family != "plugin"]
    files.append((model.adapter, model.adapter_fingerprint, "--model"))
    if not (layout.store.prompts(job.prompts.stem).exists() or model.is_chain or corpus.info.has_editions):
        files.append((corpus.data, corpus.fingerprint, "--data"))
    return [(file, fingerprint, flag) for file, fingerprint, flag in files if file and fingerprint]


def _changed(file: str, name: str, flag: str) -> UserError:
    return UserError(
        f"{file} is gone, or has changed since it made the cells of {name}. Restore it, or give its new place. To "
        f"make all of its results again as it is now, name it with {flag}."
    )
