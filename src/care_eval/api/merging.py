"""`merge`: the union of a folder's study and someone else's, of which every cell is stored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from care_eval.api.adding import require_scorers, untimed_shards
from care_eval.api.other_study import SCORERS, OtherStudy, opened
from care_eval.errors import UserError
from care_eval.planning.given import relocated
from care_eval.planning.grids import cells_in
from care_eval.planning.plan import Plan, plan_study
from care_eval.planning.registry import Registry
from care_eval.planning.tuning import Trial
from care_eval.planning.union import narrowed, union, with_keys
from care_eval.plugins.catalogue import Plugin, Plugins, with_plugins
from care_eval.records import print_note
from care_eval.runner.last_study import STUDY, has_study, last_study, launched_study
from care_eval.store.files import write_json
from care_eval.store.locks import locked
from care_eval.store.manifests import write_manifest
from care_eval.store.merging import require_same_sources, take_in
from care_eval.store.samples import is_generated, known_cell
from care_eval.study.cells import Cell, other_version
from care_eval.study.config import Config, Grid
from care_eval.study.declarations.axis import AXES
from care_eval.study.layout import Layout
from care_eval.study.specs import TaskPlugin
from care_eval.study.strategies import BASELINE
from care_eval.study.tasks import TASKS
from care_eval.tasks.prompts import Prompts

_SCORING_KEYS = (*SCORERS, "mauve_buckets", "quick_mauve", "likelihood_draws", "languagetool", "match")
_OTHER_WINNERS = "So their tuning may have chosen other settings than yours would, and nothing was merged."


def merged_study(other: Path, outputs: Path) -> tuple[Config, Plan, Registry]:
    """It only adds files to the folder. The union becomes the folder's study when it is run."""
    layout = Layout(outputs)
    with opened(other) as theirs, locked(layout.study_lock(STUDY), str(outputs)):
        # It is read once a run that is under way has ended. A first run that was killed is the folder's study too.
        ours = last_study(outputs, wait=False) if has_study(outputs) else launched_study(outputs)
        if ours is None and layout.stored_record(STUDY).exists():
            raise UserError(f"{outputs} is no folder of a `care-eval run`. Merge both studies into a new one.")
        config, trials = _settings_of_both(ours, theirs, outputs)
        require_same_sources(layout.store, theirs.store)
        for own, kept in take_in(layout.store, theirs.store):
            print_note(f"{own} differs in {other}. Yours counts, and theirs is kept beside it as {kept.name}")
        registry = Registry.of(config, outputs)
        config = _with_their_grids(config, ours.studies[STUDY].grids if ours else (), theirs, registry)
        plan = plan_study(config, STUDY, registry)
        if plan.choosing:
            setups = {job.prompts.setup_key for job in plan.score_shards}
            trials = [trial for trial in trials if trial["setup"] in setups]
            write_json(layout.choice(STUDY, plan.choosing.key), {"trials": trials})
            plan = plan_study(config, STUDY, registry)
        is_timed = plan.timings and not untimed_shards(plan, layout)
        if not is_timed and (plan.timings or theirs.record.timings):
            print_note("The union is not timed, since seconds must come from one machine: `run --add --timing` does it")
            config = _with_keys(config, {"timing": None})
            plan = plan_study(config, STUDY, registry)
        _require_stored(plan, layout)
        # What has scored their cells has left its readings, and is not needed again.
        prompts = {job.prompts.key for job in theirs.shards}
        require_scorers((job for job in plan.score_shards if job.prompts.key in prompts), but_for=theirs.shards)
        _mention_left_out(theirs, plan, registry)
        _mention_kept_apart(plan)
        _spare_downloads(plan, layout)
    server = config.studies[STUDY].languagetool
    if server and server != (ours and ours.studies[STUDY].languagetool):
        print_note(f"The study now has their LanguageTool server, {server}, and sends it the texts that it scores")
    return config, plan, registry


def _settings_of_both(ours: Config | None, theirs: OtherStudy, outputs: Path) -> tuple[Config, list[Trial]]:
    """With the trials of its tuning. Where both have a plug-in of one name, or a way of scoring, ours counts."""
    if ours is None:
        config = Config(
            studies={STUDY: theirs.study}, fingerprints=theirs.fingerprints, corpus_revisions=theirs.corpus_revisions
        )
        return with_plugins(config, theirs.plugins), list(theirs.record.trials)
    registry = Registry.of(ours, outputs)
    plan, plugins = plan_study(ours, STUDY, registry), registry.plugins.by_kind
    if ours.studies[STUDY].tuning != theirs.study.tuning:
        raise UserError("The two studies are not tuned alike, so their cells cannot be compared.")
    if theirs.study.tuning and (rivals := _rivals(plugins, theirs)):
        raise UserError(f"Their plug-in {min(rivals)} has other code than yours. {_OTHER_WINNERS}")
    config = ours.model_copy(update={"fingerprints": theirs.fingerprints | registry.fingerprints})
    config = _with_what_it_needs(config, plugins, theirs, outputs)
    return config, _trials_of_both(plan.record.trials, theirs.record.trials)


def _rivals(plugins: Plugins, theirs: OtherStudy) -> set[str]:
    """The names that both have given to plug-ins with other code."""

    def code(plugin: Plugin) -> str | None:
        return (plugin.scorer if isinstance(plugin, TaskPlugin) else plugin).fingerprint

    return {key[1] for key, each in theirs.plugins.items() if code(plugins.get(key, each)) != code(each)}


def _with_their_grids(config: Config, own: Sequence[Grid], theirs: OtherStudy, registry: Registry) -> Config:
    def is_stored(part: Grid) -> bool:
        try:
            return all(is_generated(registry.layout.store, cell) for cell in cells_in(part, config, registry))
        except UserError:
            return False

    grids = relocated(theirs.study.grids, map(dict, own), registry)
    # A tuned study's grids are its candidates, of which only the winners are stored.
    if theirs.study.tuning is None:
        grids = [part for grid in grids for part in narrowed(grid, is_stored)]
    if not (own or grids):
        raise UserError("None of the other study's cells is finished as this release would make it.")
    products = [config.studies[STUDY].products, theirs.study.products]
    keys = {"grids": union([*own, *grids]), "products": products[0] and products[1] and products[0] + products[1]}
    return _with_keys(config, keys)


def _with_what_it_needs(config: Config, plugins: Plugins, theirs: OtherStudy, outputs: Path) -> Config:
    """Our config with the other's plug-ins, and with those of its metrics and scorers that change no score of ours."""

    def scores(of: Config) -> list[str]:
        untuned = _with_keys(of, {"tuning": None, "match": None})
        return sorted(plan_study(untuned, STUDY, Registry.of(untuned, outputs)).record.score_shards)

    plugins = {key: each for key, each in theirs.plugins.items() if key[0] != "metrics"} | plugins
    config, study = with_plugins(config, plugins), config.studies[STUDY]
    own_tasks = {task for grid in study.grids for task in grid.tasks}
    revisions = {task: commit for task, commit in theirs.corpus_revisions.items() if task not in own_tasks}
    config, before = config.model_copy(update={"corpus_revisions": revisions | config.corpus_revisions}), scores(config)
    for kind, name in sorted(theirs.plugins.keys() - plugins.keys()):
        more = plugins | {(kind, name): theirs.plugins[kind, name]}
        if scores(with_plugins(config, more)) == before:
            config, plugins = with_plugins(config, more), more
        else:
            print_note(f"The metric {name} is left out, since it is their code: give it to `metrics --plugin`")
    for key in _SCORING_KEYS:
        if (value := getattr(theirs.study, key)) != getattr(study, key) and _is_used(key, theirs):
            is_free = key != "match" or not any(TASKS[task].takes_match for task in own_tasks)
            if is_free and scores(with_key := _with_keys(config, {key: value})) == before:
                # The same scorer may have another path here.
                config = config if _is_same_scorer(key, value, config, outputs) else with_key
            elif study.tuning:
                raise UserError(f"The other study has another {key}. {_OTHER_WINNERS}")
            else:
                print_note(f"The other study has another {key}. Its cells are scored again, as yours are")
    return config


def _is_used(key: str, theirs: OtherStudy) -> bool:
    """A scorer that it has not used stands at its default, and must not take the place of ours."""
    if key in ("evaluator", "featurizer"):
        return any(not (each.prompts.corpus.info.asks or each.prompts.model.is_chain) for each in theirs.shards)
    if key == "match":
        return any(each.prompts.corpus.info.takes_match for each in theirs.shards)
    return key != "languagetool" or any(each.scoring.languagetool for each in theirs.shards)


def _is_same_scorer(key: str, value: Any, config: Config, outputs: Path) -> bool:
    registry = Registry.of(config, outputs)
    return key in SCORERS and registry.resolve(value).key == registry.resolve(getattr(config.studies[STUDY], key)).key


def _with_keys(config: Config, keys: dict[str, Any]) -> Config:
    return config.model_copy(update={"studies": {STUDY: with_keys(config.studies[STUDY], keys)}})


def _trials_of_both(ours: Iterable[Trial], theirs: Iterable[Trial]) -> list[Trial]:
    """A method's winner at a budget is that of the study which has tried all of the other's candidates."""
    contests: dict[tuple[Any, ...], tuple[list[Trial], list[Trial]]] = defaultdict(lambda: ([], []))
    for side, trials in enumerate((ours, theirs)):
        for trial in trials:
            contests[trial["setup"], trial["budgeted"], trial["amount"], trial["method"]][side].append(trial)
    kept = []
    for (*_, method), sides in contests.items():
        own, other = ({(each["strategy"], *(each.get(axis.name) for axis in AXES)) for each in s} for s in sides)
        if not (other <= own or own <= other):
            raise UserError(
                f"Each study has tuned {method} over candidates that the other has not tried, so no winner is known. "
                "Give yours the other's with `run --add`, and merge again."
            )
        kept += sides[0] if other <= own else sides[1]
    return kept


def _require_stored(plan: Plan, layout: Layout) -> None:
    """The workflow would generate whatever is missing."""
    store = layout.store
    missing = [str(cell) for cell in plan.work if not is_generated(store, cell)]
    for shard in (shard for shard in plan.shards if shard.likelihood_draws):
        items = 1 if missing else len(Prompts.load(store.prompts(shard.prompts.stem)).prompts)
        if not all(map(Path.exists, store.choices(shard.prompts, shard.likelihood_draws, items))):
            missing.append(f"the likelihoods of {shard.prompts.folder} at {shard.likelihood_draws} draws")
    if missing:
        raise UserError(
            f"Neither study has finished {missing[0]}, and a merge generates nothing. The study is as it was, and its "
            "store has the other's files. Repeat your run to finish that, and merge again."
        )


def _mention_left_out(theirs: OtherStudy, plan: Plan, registry: Registry) -> None:
    """A cell that a budget led to counts as taken, whichever steps our own search has found for that budget."""
    stores = (registry.layout.store, theirs.store)
    taken = {_but_for_samples(known) for cell in plan.work for store in stores if (known := known_cell(store, cell))}
    rivals, reasons = _rivals(registry.plugins.by_kind, theirs), Counter[str]()
    for cell in (cell for cell in theirs.cells if _but_for_samples(cell) not in taken):
        if names := rivals & {
            cell.strategy.name,
            (cell.strategy.order or cell.strategy).name,
            cell.prompts.corpus.task,
        }:
            reasons[f"your plug-in {min(names)} has other code than theirs"] += 1
        elif version := other_version(cell):
            reasons[f"they were made by {version}"] += 1
        elif theirs.study.tuning:
            reasons[f"another setting of {cell.strategy.method} has won"] += 1
        else:
            reasons[f"they are damaged, or {cell.strategy} on {cell.prompts.folder} now gives others"] += 1
    for reason, count in reasons.items():
        print_note(f"{count} of the other's cells are not in the tables: {reason}")
    if theirs.failures:
        print_note(f"{theirs.failures} of the other's cells had failed, and are left out")


def _mention_kept_apart(plan: Plan) -> None:
    """The tables compare strategies only within one model's name and one number of samples."""
    names, sizes = defaultdict(set), defaultdict(set)
    for prompts in (job.prompts for job in plan.score_shards):
        sizes[prompts.model.key, prompts.corpus.key, prompts.generate_tokens].add(prompts.samples)
        if prompts.model.fingerprint and prompts.model.family != "plugin":
            names[prompts.model.fingerprint, prompts.model.adapter_fingerprint].add(prompts.model.name)
    for same in (same for same in names.values() if len(same) > 1):
        print_note(f"{' and '.join(sorted(same))} have the same weights, but count as two models by their names")
    if most := max((max(each) for each in sizes.values() if len(each) > 1), default=0):
        print_note(f"Cells of different --samples are not compared. `run --add --samples {most}` evens them out")
    at_limits = [cell for cell in plan.work if cell.limit.is_budget or not cell.strategy.info.own_pace]
    strategies = defaultdict(set)
    for cell in (cell for cell in at_limits if cell.prompts.model.family != "autoregressive"):
        # Each method of a tuned study has temperatures of its own.
        axes = () if plan.record.trials else cell.axes.values()
        strategies[cell.prompts.key, cell.limit, *axes].add(cell.strategy.name)
    alone = [names for names in strategies.values() if BASELINE not in names]
    if 0 < len(alone) < len(strategies):
        print_note(
            f"Some cells of {', '.join(sorted(set().union(*alone)))} have no baseline at their seed and settings. "
            f"`run --add --strategy {BASELINE}` generates it"
        )


def _but_for_samples(cell: Cell) -> str:
    """A study that has more samples of a cell has that cell."""
    return replace(cell, prompts=cell.prompts.changed(samples=1)).key


def _spare_downloads(plan: Plan, layout: Layout) -> None:
    """The workflow then takes each model for fetched. One that a job turns out to need is fetched all the same."""
    for job in plan.score_shards:
        models = {"generator": job.prompts.model, "evaluator": job.scoring.evaluator}
        for role, model in (models | {"featurizer": job.scoring.featurizer}).items():
            manifest = layout.store.manifest("fetch", f"{role}/{model.stem}")
            if model.source is not None and not manifest.exists():
                write_manifest(manifest, layout.store, [], {"model": model.model_dump(mode="json")})
