"""From a tuned study's trials to the settings that it runs at full size."""

from pathlib import Path

from care_eval.analysis.trials import judge_trials
from care_eval.errors import UserError
from care_eval.planning.tuning import Choosing
from care_eval.stages.failures import describe_failures
from care_eval.stages.listings import failed_cells
from care_eval.stages.report.tabulate import joined_cells
from care_eval.store.files import write_json
from care_eval.study.layout import Layout


def choose_settings(layout: Layout, choosing: Choosing, choice: Path) -> None:
    """Write each trial's value, and mark each method's best at each level."""
    if failed := failed_cells(layout.store, choosing.record):
        raise UserError(
            f"{describe_failures(failed)}\nNo setting is chosen while trials have failed, since one side would have "
            "had fewer. Mend or remove them, and run again: all else is stored."
        )
    trials = judge_trials(joined_cells(layout.store, choosing.record), choosing.metric)
    write_json(choice, {"trials": trials.astype(object).where(trials.notna(), None).to_dict("records")})
