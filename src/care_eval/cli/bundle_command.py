"""`care-eval bundle`: writes submission.json and its evidence from the last run."""

from argparse import Namespace
from pathlib import Path

from care_eval.api.model_config import (
    DEFAULT_OUTPUTS,
    config_run_time,
    last_config,
    local_path,
    mention,
    require_replaceable,
)
from care_eval.errors import UserError
from care_eval.planning.plan import plan_study
from care_eval.runner.last_study import STUDY, last_study
from care_eval.stages.listings import is_scored
from care_eval.study.layout import Layout
from care_eval.verify.bundle import write_submission
from care_eval.verify.submissions.document import read_model_config


def execute(arguments: Namespace) -> int:
    declared = read_model_config(arguments.config or last_config(arguments.outputs or DEFAULT_OUTPUTS))
    outputs = arguments.outputs or local_path(declared.artifacts.raw_outputs_path)
    if arguments.outputs is None and arguments.config is None:
        # The last run may have been given --outputs, in the place of the config's folder.
        outputs = max(outputs, DEFAULT_OUTPUTS, key=config_run_time)
    file: Path = arguments.into or local_path(declared.artifacts.submission_bundle)
    if file.is_dir() or not file.suffix:
        file /= "submission.json"
    if file.suffix != ".json":
        raise UserError(f"A submission is JSON, and cannot be {file}. End artifacts.submission_bundle in .json.")
    require_replaceable(file, "submission", "artifacts.submission_bundle")

    config, layout = last_study(outputs), Layout(outputs)
    if config.studies[STUDY].tuning is not None:
        raise UserError(f"The last run in {outputs} was tuned. Name its winner in the config, and run that.")
    study = plan_study(config, STUDY).record
    if not is_scored(layout.store, study):
        raise UserError(f"The samples in {outputs} are not all scored. Run `care-eval metrics` first.")
    submission = write_submission(layout, study, declared, file)

    evidence, results = submission.evidence, submission.results
    print(
        f"Wrote {file}: {len(results)} results from {sum(len(result.seeds) for result in results)} cells in {outputs}."
    )
    print(f"Send it with {file.with_name(evidence.folder)}, which holds the raw samples.")
    for badge in submission.badges:
        print(
            f"  [{'x' if badge.earned else ' '}] {badge.requirement}", *() if badge.earned else badge.evidence, sep="; "
        )
    mention(submission.contradictions)
    return 0
