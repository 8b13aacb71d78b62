"""`care-eval run`."""

from argparse import Namespace

from care_eval.api.running import run
from care_eval.cli.ending import show_run
from care_eval.cli.parsing import flags_of


def execute(arguments: Namespace) -> int:
    if arguments.dry_run:
        print(run(**flags_of(arguments)))
        return 0
    return show_run(lambda: run(**flags_of(arguments)).layout, arguments.archive)
