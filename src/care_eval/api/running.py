"""From options, or a submission's config, to a study that the Snakefile runs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, overload

from pydantic import ValidationError

from care_eval.api.adding import grown_study
from care_eval.api.model_config import apply_config, conclude, declared_grids
from care_eval.deferred import deferred_imports
from care_eval.errors import UserError, unknown_name
from care_eval.planning.given import grids_of, portable, study_keys
from care_eval.planning.options import MERGE_OPTIONS, RescoreOptions, RunOptions, WorkflowOptions, listed
from care_eval.planning.plan import Plan, plan_study
from care_eval.planning.registry import Registry
from care_eval.plugins.catalogue import read_scorers
from care_eval.records import print_note
from care_eval.runner.last_study import STUDY, growing, last_study, note_profile
from care_eval.runner.launch import run_workflow
from care_eval.stages.reuse import held_samples
from care_eval.store.samples import is_generated
from care_eval.study.config import Config, Grid, Resources, Study, Tuning
from care_eval.study.fields import describe_mistake
from care_eval.study.fingerprints import absolute
from care_eval.study.layout import Layout
from care_eval.verify.submissions.document import ModelConfig

if TYPE_CHECKING:
    from care_eval.api.results import Results

# A command need not wait for pandas.
with deferred_imports():
    from care_eval.api.merging import merged_study
    from care_eval.api.results import load
    from care_eval.plugins.live_classes import save_class

_TAKE_CLASSES = ("strategy", "model", "tasks", "plugin")


@overload
def run(*, dry_run: Literal[False] = False, **keywords: Any) -> "Results": ...
@overload
def run(*, dry_run: Literal[True], **keywords: Any) -> str: ...
def run(**keywords: Any) -> "Results | str":
    """Generate, score and analyse a grid of cells. If cells fail it raises, and `load` gives the others.

    The keywords are the flags of `care-eval run`, and a list may be given as its one value. A plug-in's class can
    stand for its name, or for its file:
    """
    with _classes_as_files(keywords) as plain:
        options = run_options(plain)
        return describe_study(options) if options.dry_run else load(run_study(options).results(STUDY))


def rescore(**keywords: Any) -> "Results":
    """Score the samples of the last run in `outputs` again. Generates nothing.

    The keywords are the flags of `care-eval metrics`:
    """
    with _classes_as_files(keywords) as plain:
        return load(rescore_study(RescoreOptions.of(plain)).results(STUDY))


def merge(other: str | Path, **keywords: Any) -> "Results":
    """Take the study of another folder, or of an archive, into the one in `outputs`. Generates nothing.

    The keywords are the flags of `care-eval merge`.
    """
    if unknown := sorted(keywords.keys() - {*MERGE_OPTIONS}):
        raise unknown_name("keyword", unknown[0], MERGE_OPTIONS)
    return load(merge_study(Path(other), WorkflowOptions.of(keywords)).results(STUDY))


@contextmanager
def _classes_as_files(keywords: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the keywords with each class's name in its place, and its file among the plug-ins."""
    lists = {key: listed(keywords[key]) for key in _TAKE_CLASSES if keywords.get(key) is not None}
    classes = dict.fromkeys(each for given in lists.values() for each in given if isinstance(each, type))
    if not classes:
        yield keywords | lists
        return
    files = [each for each in lists.pop("plugin", ()) if not isinstance(each, type)]
    for given in lists.values():
        given[:] = (vars(each).get("name", each.__name__) if isinstance(each, type) else each for each in given)
    outputs = WorkflowOptions.of({"outputs": keywords.get("outputs")}).outputs
    with TemporaryDirectory() as scratch:
        folder = Path(scratch) if keywords.get("dry_run") else outputs / "classes"
        yield keywords | lists | {"plugin": [*files, *(save_class(each, folder) for each in classes)]}


def _document(function: Callable[..., Any], options: type[WorkflowOptions]) -> None:
    keywords = "\n".join(f"{name}: {options.meaning(name)}" for name in options.model_fields)
    function.__doc__ = f"{inspect.getdoc(function)}\n\n{keywords}"


_document(run, RunOptions)
_document(rescore, RescoreOptions)


def run_options(keywords: dict[str, Any]) -> RunOptions:
    """With `add`, a task may be one of the plug-ins that the study has."""
    if not keywords.get("add"):
        return RunOptions.of(keywords)
    plugins = last_study(WorkflowOptions.of({"outputs": keywords.get("outputs")}).outputs, wait=False).plugins
    return RunOptions.of(keywords, [file for file in plugins if Path(file).is_file()])


def run_study(options: RunOptions) -> Layout:
    options, declared = apply_config(_consistent(options))
    with growing(options.outputs) if options.add else nullcontext():
        config, plan, registry = _planned(options, declared)
        registry.plugins.versions.remember()
        if options.profile or not options.add:
            note_profile(options.outputs, options.profile)
        return _launch(config, plan, registry, options, declared)


def describe_study(options: RunOptions) -> str:
    options, declared = apply_config(_consistent(options))
    _, plan, _ = _planned(options, declared)
    held = held_samples(Layout(options.outputs).store, plan.work)
    missing = [each for each in held.values() if each.lacking]
    lines = [f"{len(plan.work)} cells: {len(plan.work) - len(missing)} stored, {len(missing)} to generate."]
    if stored := sum(each.stored for each in missing):
        lines[0] += f" Those have {stored:,} of their samples, and lack {sum(each.lacking for each in missing):,}."
    if not plan.choosing:
        lines.append(f"Would write to {options.outputs} the tables {', '.join(plan.record.tables)}")
        lines.append(f"and the figures {', '.join(plan.record.figures)}.")
    return "\n".join(lines + plan.remarks)


def _consistent(options: RunOptions) -> RunOptions:
    if options.add and options.config is not None:
        raise UserError("--add cannot be given with --config. Edit that file and run it: only new cells are generated.")
    if options.add:
        return options
    if options.config is not None and (options.recipe or options.template or options.match):
        raise UserError("A submission uses each task's own prompt and marks. Remove --recipe, --template and --match.")
    if options.config is not None and options.tune:
        raise UserError("--tune cannot be given with --config: a submission names its settings. Tune first.")
    if options.model is None and options.config is None and options.recipe is None:
        raise UserError("Give --model, or --config with a model_config.json. See `care-eval run --help`.")
    if options.tune_samples is not None and not options.tune:
        raise UserError("--tune_samples is for tuning. Add --tune.")
    return options


def _planned(options: RunOptions, declared: ModelConfig | None) -> tuple[Config, Plan, Registry]:
    try:
        config, plan, registry = grown_study(options) if options.add else _new_study(options, declared)
    except ValidationError as error:
        raise UserError(describe_mistake(error)) from None
    _mention_ignored_scorers(options, plan)
    return config, plan, registry


def _new_study(options: RunOptions, declared: ModelConfig | None) -> tuple[Config, Plan, Registry]:
    plugins = tuple(map(absolute, options.plugin))
    registry = Registry(plugins=plugins, layout=Layout(options.outputs))
    grid = options.keys_of(Grid, with_defaults=options.recipe is None)
    if (options.nfe or options.flops) and "steps" not in options.model_fields_set:
        grid.pop("steps", None)
    given = [grid] if declared is None else declared_grids(declared, options, registry)
    keys = study_keys(options, registry)
    if options.tune:
        keys["tuning"] = {"metric": None if options.tune is True else options.tune, **options.keys_of(Tuning)}
    grids = grids_of([portable(grid, registry) for grid in given], registry, bool(options.tune))
    study = Study(grids=tuple(grids), **keys)
    resources = Resources(**options.keys_of(Resources))
    config = Config(studies={STUDY: study}, plugins=plugins, resources=resources, batch_size=options.batch_size)
    return config, plan_study(config, STUDY, registry), registry


def merge_study(other: Path, options: WorkflowOptions) -> Layout:
    other = other.expanduser()
    if not other.exists():
        raise UserError(f"There is no {other}. Give the folder of a `care-eval run`, or an archive.zip.")
    if options.outputs.resolve().is_relative_to(other.resolve()):
        raise UserError(f"--outputs is {other} or lies in it, and a merge leaves that as it is. Give your own folder.")
    with growing(options.outputs):
        return _launch(*merged_study(other, options.outputs), options, None)


def rescore_study(options: RescoreOptions) -> Layout:
    options, declared = apply_config(options)
    layout = Layout(options.outputs)
    config, files = last_study(options.outputs), list(map(absolute, options.plugin))
    # The files' tasks and metrics are taken as they are now. Their strategies stay as they were when they wrote.
    fingerprints = dict(config.fingerprints)
    for file in files:
        if not read_scorers(file, fingerprints, layout.store):
            raise UserError(f"{file} defines no subclass of SampleMetric or QuestionTask. Add one.")
    plugins = tuple(dict.fromkeys([*config.plugins, *files]))
    config = config.model_copy(update={"plugins": plugins, "fingerprints": fingerprints})
    registry = Registry.of(config, options.outputs)
    study = config.studies[STUDY].model_copy(update=study_keys(options, registry))
    # The generator is as it was when it wrote, but a scorer's folder may hold other weights by now.
    for scorer in map(registry.resolve, (study.evaluator, study.featurizer)):
        if scorer.fingerprint is not None and Path(str(scorer.source)).is_dir():
            registry.fingerprints.pop(str(scorer.source), None)
    config = config.model_copy(update={"studies": {STUDY: study}})
    plan = plan_study(config, STUDY, registry)
    if plan.choosing:
        raise UserError("Other scorers may choose other settings for a tuned study. Give them to `care-eval run`.")
    if missing := [cell for cell in plan.work if not is_generated(layout.store, cell)]:
        raise UserError(
            f"{len(missing)} of {len(plan.work)} cells are missing or damaged in {layout.store.root}, among them "
            f"{missing[0].stem}. Repeat the `care-eval run` that made them."
        )
    _mention_ignored_scorers(options, plan)
    return _launch(config, plan, registry, options, declared)


def _launch(
    config: Config, plan: Plan, registry: Registry, options: WorkflowOptions, declared: ModelConfig | None
) -> Layout:
    for line in (*plan.legend, *plan.out_of_reach):
        print_note(line)
    layout = run_workflow(config.model_copy(update={"fingerprints": registry.fingerprints}), options)
    if declared is not None and options.config is not None:
        conclude(declared, options.config, options.outputs)
    return layout


def _mention_ignored_scorers(options: WorkflowOptions, plan: Plan) -> None:
    chosen = options.evaluator not in (None, "markov") or options.featurizer not in (None, "ngram")
    if chosen and any(shard.prompts.model.is_chain for shard in plan.shards):
        print_note("markov is always scored by its own chain and the ngram featurizer")
