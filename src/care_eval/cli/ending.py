"""What a command prints once its workflow has ended."""

import sys
from collections.abc import Callable

from care_eval.planning.record import NOT_BUILT
from care_eval.runner.last_study import STUDY
from care_eval.runner.launch import PartialStudy, WorkflowCrashed, from_here, run_workflow
from care_eval.study.config import Config
from care_eval.study.layout import Layout
from care_eval.study.options import WorkflowOptions

# A plain study lacks the grid for a dozen kinds of product, which would push its results off the screen.
_MOST_REASONS = 3


def launch(config: Config, arguments: WorkflowOptions) -> int:
    return show_run(lambda: run_workflow(config, arguments), arguments.archive)


def show_run(work: Callable[[], Layout], archived: bool) -> int:
    try:
        layout = work()
    except PartialStudy as error:
        _show_summary(error.layout)
        raise
    except WorkflowCrashed as error:
        print(error, file=sys.stderr)
        return 1
    _show_summary(layout)
    if archived:
        print(f"Archive: {layout.archive(STUDY)}")
    return 0


def _show_summary(layout: Layout) -> None:
    text = from_here(layout.summary(STUDY).read_text(encoding="utf-8"), layout)
    results, *reasons = text.split(f"\n{NOT_BUILT}")
    if len(reasons) > _MOST_REASONS:
        text = f"{results}\n{NOT_BUILT}what needs another grid. {layout.summary(STUDY)} has the list.\n"
    print(text + layout.whereabouts(STUDY))
