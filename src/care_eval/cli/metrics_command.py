"""`care-eval metrics`: scores the samples of the last run in a folder again."""

from argparse import Namespace
from pathlib import Path

from care_eval.cli.model_config import apply_config, conclude
from care_eval.cli.run_command import mention_ignored_scorers, scorer_choices
from care_eval.errors import UserError
from care_eval.stages.workflow.launch import STUDY, last_study, launch
from care_eval.store.budgets import known_cell
from care_eval.store.files import read_if_whole
from care_eval.study.layout import Layout
from care_eval.study.plan import plan_study
from care_eval.study.registry import Registry


def execute(arguments: Namespace) -> int:
    declared = apply_config(arguments)
    config = last_study(arguments.outputs)
    registry = Registry.of(config.model_copy(update={"outputs": str(arguments.outputs)}))
    study = config.studies[STUDY].model_copy(update=scorer_choices(arguments, registry))
    # The generator is as it was when it wrote, but a scorer's folder may hold other weights by now.
    for scorer in map(registry.resolve, (study.evaluator, study.featurizer)):
        if scorer.fingerprint is not None and Path(str(scorer.source)).is_dir():
            registry.fingerprints.pop(str(scorer.source), None)
    config = config.model_copy(update={"studies": {STUDY: study}})
    plan = plan_study(config, STUDY, registry)
    store = Layout(arguments.outputs).store
    known = [(cell, known_cell(store, cell)) for cell in plan.work]
    if missing := [cell for cell, found in known if found is None or read_if_whole(store.samples(found)) is None]:
        raise UserError(
            f"{len(missing)} of {len(known)} cells are missing or damaged in {store.root}, among them "
            f"{missing[0].stem}. Repeat the `care-eval run` that made them."
        )
    mention_ignored_scorers(arguments, plan)
    status = launch(config.model_copy(update={"fingerprints": registry.fingerprints}), arguments)
    if status == 0 and declared is not None:
        conclude(declared, arguments)
    return status
