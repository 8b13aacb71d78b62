"""From flags, or a submission's config, to a study that the Snakefile runs."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, overload

from pydantic import ValidationError

from care_eval.api.model_config import apply_config, conclude, flags_per_task
from care_eval.api.options import RunOptions, WorkflowOptions, as_flags
from care_eval.errors import UserError, unknown_name
from care_eval.planning.plan import Plan, plan_study
from care_eval.planning.registry import Registry
from care_eval.plugins.catalogue import ScoringPlugins
from care_eval.plugins.lm_eval_tasks import TEMPLATES
from care_eval.records import print_note
from care_eval.runner.last_study import STUDY, last_study
from care_eval.runner.launch import run_workflow
from care_eval.store.samples import is_generated
from care_eval.study.bounds import MIN_SEEDS, UNMASK_TEMPS
from care_eval.study.config import FIRST_SEED, LIKELIHOOD_DRAWS, Config, Grid, Match, Resources, Study
from care_eval.study.declarations.task import GENERATED
from care_eval.study.fields import describe_mistake
from care_eval.study.fingerprints import absolute
from care_eval.study.layout import Layout
from care_eval.study.recipes import recipe_grids
from care_eval.study.strategies import swept
from care_eval.study.templates import DEFAULT
from care_eval.verify.submissions.document import ModelConfig

if TYPE_CHECKING:
    from care_eval.api.results import Results

_PROTOCOL = {
    "strategies": ["none", "high_entropy"],
    "steps": [64, 128, 256],
    "unmask_temp": list(UNMASK_TEMPS),
    "tasks": ["openwebtext_prefix"],
}
_FLAG_OF = {"models": "model", "strategies": "strategy"}
_MAX_SEEDS = 1000


@overload
def run(*, dry_run: Literal[False] = False, **options: Unpack[RunOptions]) -> "Results": ...
@overload
def run(*, dry_run: Literal[True], **options: Unpack[RunOptions]) -> str: ...
def run(*, dry_run: bool = False, **options: Unpack[RunOptions]) -> "Results | str":
    """Generate, score and analyse a grid of cells. With `dry_run`, say what that would compute and write nothing.

    The keywords are the flags of `care-eval run`. If cells fail it raises, and `load` gives the others.
    """
    done = run_study(dry_run=dry_run, **options)
    return done if isinstance(done, str) else _load(done)


def run_study(*, dry_run: bool = False, **options: Unpack[RunOptions]) -> Path | str:
    """As `run`, but gives the folder: a command need not wait for pandas."""
    arguments = as_flags(options, RunOptions, further=Grid.model_fields.keys() - {"name", *_FLAG_OF})
    if arguments.config is not None and (arguments.recipe or arguments.template or arguments.match):
        raise UserError("A submission uses each task's own prompt and marks. Remove --recipe, --template and --match.")
    if arguments.model is None and arguments.config is None and arguments.recipe is None:
        raise UserError("Give --model, or --config with a model_config.json. See `care-eval run --help`.")
    if not all(isinstance(name, str) for name in arguments.strategy or ()):
        raise UserError("A study takes strategies by name. Save a class in a file, and give that as `plugin`.")
    declared = apply_config(arguments)
    plugins = tuple(absolute(file) for file in arguments.plugin or ())
    registry = Registry(plugins=plugins, layout=Layout(arguments.outputs))
    for name in ("batch_size", "likelihood_draws"):
        if getattr(arguments, name) is not None and getattr(arguments, name) < 1:
            raise UserError(f"--{name} must be at least 1, but it is {getattr(arguments, name)}.")
    draws = arguments.likelihood_draws or LIKELIHOOD_DRAWS
    scoring = {"likelihood_draws": draws, "languagetool": arguments.languagetool, **scorer_choices(arguments, registry)}
    scoring |= {"tuning": _tuning(arguments), "match": arguments.match, "timing": arguments.timing}
    if declared is None:
        has_own_seeds = arguments.recipe and arguments.seeds is None
        grids = _grids(arguments, None if has_own_seeds else _seeds(arguments.seeds), registry)
    else:
        seeds = list(declared.evaluation.seeds)
        grids = [_grids(flags, seeds, registry)[0] for flags in flags_per_task(declared, arguments, registry)]
    try:
        study = Study(grids=tuple(grids), products=arguments.products, **scoring)
    except ValidationError as error:
        # A mistake of the whole study belongs to no flag.
        raise UserError(
            "--" * bool(error.errors()[0]["loc"]) + describe_mistake(error).replace("tuning.", "tune_")
        ) from None
    config = Config(
        studies={STUDY: study},
        plugins=plugins,
        resources=Resources(allow_cpu=arguments.allow_cpu),
        batch_size=arguments.batch_size,
    )
    plan = plan_study(config, STUDY, registry)
    mention_ignored_scorers(arguments, plan)
    if dry_run:
        return _describe(plan, Layout(arguments.outputs))
    registry.versions.remember()
    return _finish(config, plan, registry, arguments, declared)


def rescore(**options: Unpack[WorkflowOptions]) -> "Results":
    """Score the samples of the last run in `outputs` again, as `care-eval metrics` does. Generates nothing."""
    arguments = as_flags(options, WorkflowOptions)
    declared = apply_config(arguments)
    config = last_study(arguments.outputs)
    config = _with_scorers(config, [absolute(file) for file in arguments.plugin or ()], Layout(arguments.outputs))
    registry = Registry.of(config.model_copy(update={"outputs": str(arguments.outputs)}))
    choices = scorer_choices(arguments, registry) | ({"match": arguments.match} if arguments.match else {})
    study = config.studies[STUDY].model_copy(update=choices)
    if study.match not in (None, *get_args(Match)):
        raise unknown_name("match", str(study.match), get_args(Match))
    # The generator is as it was when it wrote, but a scorer's folder may hold other weights by now.
    for scorer in map(registry.resolve, (study.evaluator, study.featurizer)):
        if scorer.fingerprint is not None and Path(str(scorer.source)).is_dir():
            registry.fingerprints.pop(str(scorer.source), None)
    config = config.model_copy(update={"studies": {STUDY: study}})
    plan = plan_study(config, STUDY, registry)
    if plan.choosing:
        raise UserError("Other scorers may choose other settings for a tuned study. Give them to `care-eval run`.")
    store = Layout(arguments.outputs).store
    if missing := [cell for cell in plan.work if not is_generated(store, cell)]:
        raise UserError(
            f"{len(missing)} of {len(plan.work)} cells are missing or damaged in {store.root}, among them "
            f"{missing[0].stem}. Repeat the `care-eval run` that made them."
        )
    mention_ignored_scorers(arguments, plan)
    return _load(_finish(config, plan, registry, arguments, declared))


def _with_scorers(config: Config, files: list[str], layout: Layout) -> Config:
    """The files' tasks and metrics are taken as they are now. Their strategies stay as they were when they wrote."""
    fingerprints = dict(config.fingerprints)
    for file in files:
        if not ScoringPlugins(fingerprints, layout.store).add_file(file, afresh=True):
            raise UserError(f"{file} defines no subclass of SampleMetric or QuestionTask. Add one.")
    plugins = tuple(dict.fromkeys([*config.plugins, *files]))
    return config.model_copy(update={"plugins": plugins, "fingerprints": fingerprints})


def _finish(config: Config, plan: Plan, registry: Registry, arguments: Namespace, declared: ModelConfig | None) -> Path:
    for line in plan.legend:
        print_note(line)
    run_workflow(config.model_copy(update={"fingerprints": registry.fingerprints}), arguments)
    if declared is not None:
        conclude(declared, arguments)
    return Path(arguments.outputs)


def _load(outputs: Path) -> "Results":
    from care_eval.api.results import load

    return load(outputs)


def scorer_choices(arguments: Namespace, registry: Registry) -> dict[str, Any]:
    given = {role: getattr(arguments, role) for role in ("evaluator", "featurizer")}
    return {role: registry.portable(name) for role, name in given.items() if name is not None}


def mention_ignored_scorers(arguments: Namespace, plan: Plan) -> None:
    chosen = arguments.evaluator not in (None, "markov") or arguments.featurizer not in (None, "ngram")
    if chosen and any(shard.prompts.model.family == "markov" for shard in plan.shards):
        print("Note: markov is always scored by its own chain and the ngram featurizer.", file=sys.stderr)


def _seeds(given: Any) -> list[int]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        seeds = list(islice(given, _MAX_SEEDS + 1))
        if not 1 <= len(seeds) <= _MAX_SEEDS:
            raise UserError(f"--seeds takes a list of 1 to {_MAX_SEEDS} seeds.")
        return seeds
    if given is not None and not (isinstance(given, Integral) and 1 <= int(given) <= _MAX_SEEDS):
        raise UserError(
            f"--seeds is a count from 1 to {_MAX_SEEDS}, but it is {given}. For that one seed, add a comma."
        )
    return list(range(FIRST_SEED, FIRST_SEED + int(given or MIN_SEEDS)))


def _tuning(arguments: Namespace) -> dict[str, Any] | bool:
    if arguments.tune and arguments.config is not None:
        raise UserError("--tune cannot be given with --config: a submission names its settings. Tune first.")
    if arguments.tune_samples is not None and not arguments.tune:
        raise UserError("--tune_samples is for tuning. Add --tune.")
    metric = None if arguments.tune is True else arguments.tune
    return bool(arguments.tune) and {"metric": metric, "samples": arguments.tune_samples}


def _grids(arguments: Namespace, seeds: list[int] | None, registry: Registry) -> list[Grid]:
    """One, or with a recipe one for each task."""
    flags = {key: getattr(arguments, _FLAG_OF.get(key, key), None) for key in Grid.model_fields}
    flags["seeds"] = seeds
    # The workflow runs in a folder of its own.
    flags["models"] = arguments.model and [registry.portable(model) for model in arguments.model]
    if arguments.template:
        flags["template"] = [each if each in (DEFAULT, *TEMPLATES) else absolute(each) for each in arguments.template]
    flags |= {name: absolute(str(flags[name])) for name in ("data", "shots") if flags[name] not in (None, GENERATED)}
    try:
        named = [registry.strategies.canonical(each).text for text in arguments.strategy or () for each in swept(text)]
        flags["strategies"] = arguments.strategy and named
    except UserError as error:
        raise UserError(f"--strategy: {error}") from None
    defaults = (
        {}
        if arguments.recipe
        else _PROTOCOL | ({"steps": None} if arguments.nfe or getattr(arguments, "flops", None) else {})
    )
    given = defaults | {key: value for key, value in flags.items() if value is not None}
    try:
        return [Grid.model_validate(grid, context={"plugins": arguments.plugin or ()}) for grid in recipe_grids(given)]
    except ValidationError as error:
        key = "".join(map(str, error.errors()[0]["loc"][:1])) or "data"
        raise UserError(describe_mistake(error, where=f"--{_FLAG_OF.get(key, key)}")) from None


def _describe(plan: Plan, layout: Layout) -> str:
    missing = [cell for cell in plan.work if not is_generated(layout.store, cell)]
    record = plan.record
    lines = [f"{len(plan.work)} cells: {len(plan.work) - len(missing)} stored, {len(missing)} to generate."]
    if not plan.choosing:
        lines += [f"Would write to {layout.outputs} the tables {', '.join(record.tables)}"]
        lines += [f"and the figures {', '.join(record.figures)}."]
    return "\n".join(lines + plan.remarks)
