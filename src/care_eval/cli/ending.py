"""What a command prints once its workflow has ended."""

import sys
from collections.abc import Callable

from care_eval.planning.options import WorkflowOptions
from care_eval.runner.last_study import STUDY
from care_eval.runner.launch import PartialStudy, WorkflowCrashed, from_here, run_workflow
from care_eval.stages.record import closing_words
from care_eval.study.config import Config
from care_eval.study.layout import Layout


def launch(config: Config, options: WorkflowOptions) -> int:
    return show_run(lambda: run_workflow(config, options), options.archive)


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
    print(closing_words(layout, STUDY, text))
