"""`care-eval run`: writes a study from the flags or a submission's config, and hands it to the Snakefile."""

import sys
from argparse import Namespace
from typing import Any

from pydantic import ValidationError

from care_eval.cli.model_config import apply_config, conclude, flags_per_task
from care_eval.errors import UserError
from care_eval.stages.workflow.launch import STUDY, launch
from care_eval.store.budgets import is_generated
from care_eval.study.config import FIRST_SEED, LIKELIHOOD_DRAWS, Config, Grid, Resources, Study, describe_mistake
from care_eval.study.declarations.task import GENERATED
from care_eval.study.layout import Layout
from care_eval.study.plan import Plan, plan_study
from care_eval.study.protocol import MIN_SEEDS, UNMASK_TEMPS
from care_eval.study.registry import Registry, absolute

_PROTOCOL = {
    "strategies": ["none", "high_entropy"],
    "steps": [64, 128, 256],
    "unmask_temp": list(UNMASK_TEMPS),
    "tasks": ["openwebtext_prefix"],
}
_FLAG_OF = {"models": "model", "strategies": "strategy"}
_MAX_SEEDS = 1000


def execute(arguments: Namespace) -> int:
    if arguments.model is None and arguments.config is None:
        raise UserError("Give --model, or --config with a model_config.json. See `care-eval run --help`.")
    declared = apply_config(arguments)
    plugins = tuple(absolute(file) for file in arguments.plugin or ())
    registry = Registry(plugins=plugins, layout=Layout(arguments.outputs))
    for name in ("batch_size", "likelihood_draws"):
        if getattr(arguments, name) is not None and getattr(arguments, name) < 1:
            raise UserError(f"--{name} must be at least 1, but it is {getattr(arguments, name)}.")
    draws = arguments.likelihood_draws or LIKELIHOOD_DRAWS
    options = {"likelihood_draws": draws, "languagetool": arguments.languagetool, **scorer_choices(arguments, registry)}
    if declared is None:
        grids = [_grid(arguments, _seeds(arguments.seeds), registry)]
    else:
        seeds = list(declared.evaluation.seeds)
        grids = [_grid(flags, seeds, registry) for flags in flags_per_task(declared, arguments, registry)]
    try:
        study = Study(grids=tuple(grids), products=arguments.products, **options)
    except ValidationError as error:
        # A mistake of the whole study belongs to no flag.
        raise UserError("--" * bool(error.errors()[0]["loc"]) + describe_mistake(error)) from None
    config = Config(
        studies={STUDY: study},
        plugins=plugins,
        resources=Resources(allow_cpu=arguments.allow_cpu),
        batch_size=arguments.batch_size,
    )
    plan = plan_study(config, STUDY, registry)
    mention_ignored_scorers(arguments, plan)
    if arguments.dry_run:
        print(_describe(plan, Layout(arguments.outputs)))
        return 0
    registry.versions.remember()
    status = launch(config.model_copy(update={"fingerprints": registry.fingerprints}), arguments)
    if status == 0 and declared is not None:
        conclude(declared, arguments)
    return status


def scorer_choices(arguments: Namespace, registry: Registry) -> dict[str, Any]:
    given = {role: getattr(arguments, role) for role in ("evaluator", "featurizer")}
    return {role: registry.portable(name) for role, name in given.items() if name is not None}


def mention_ignored_scorers(arguments: Namespace, plan: Plan) -> None:
    chosen = arguments.evaluator not in (None, "markov") or arguments.featurizer not in (None, "ngram")
    if chosen and any(shard.prompts.model.family == "markov" for shard in plan.shards):
        print("Note: markov is always scored by its own chain and the ngram featurizer.", file=sys.stderr)


def _seeds(count: int | None) -> list[int]:
    if count is not None and not 1 <= count <= _MAX_SEEDS:
        raise UserError(f"--seeds is a count from 1 to {_MAX_SEEDS}, but it is {count}.")
    return list(range(FIRST_SEED, FIRST_SEED + (count or MIN_SEEDS)))


def _grid(arguments: Namespace, seeds: list[int], registry: Registry) -> Grid:
    flags = {key: getattr(arguments, _FLAG_OF.get(key, key), None) for key in Grid.model_fields}
    flags["seeds"] = seeds
    # The workflow runs in a folder of its own.
    flags["models"] = [registry.portable(model) for model in arguments.model]
    flags |= {name: absolute(str(flags[name])) for name in ("data", "shots") if flags[name] not in (None, GENERATED)}
    try:
        flags["strategies"] = arguments.strategy and list(map(registry.strategies.canonical, arguments.strategy))
    except UserError as error:
        raise UserError(f"--strategy: {error}") from None
    defaults = _PROTOCOL | ({"steps": None} if arguments.nfe else {})
    try:
        return Grid.model_validate(defaults | {key: value for key, value in flags.items() if value is not None})
    except ValidationError as error:
        key = "".join(map(str, error.errors()[0]["loc"][:1])) or "data"
        raise UserError(describe_mistake(error, where=f"--{_FLAG_OF.get(key, key)}")) from None


def _describe(plan: Plan, layout: Layout) -> str:
    missing = [cell for cell in plan.work if not is_generated(layout.store, cell)]
    record = plan.record
    lines = [f"{len(plan.work)} cells: {len(plan.work) - len(missing)} stored, {len(missing)} to generate."]
    lines += [f"Would write to {layout.outputs} the tables {', '.join(record.tables)}"]
    lines += [f"and the figures {', '.join(record.figures)}."]
    return "\n".join(lines + record.omissions)
