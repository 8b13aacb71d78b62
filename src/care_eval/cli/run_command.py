"""`care-eval run`."""

from argparse import Namespace
from pathlib import Path

from care_eval.api.running import run_study
from care_eval.cli.ending import show_run
from care_eval.cli.parsing import flags_of
from care_eval.study.layout import Layout


def execute(arguments: Namespace) -> int:
    if arguments.dry_run:
        print(run_study(**flags_of(arguments)))
        return 0
    return show_run(lambda: Layout.around(Path(run_study(**flags_of(arguments)))), arguments.archive)
