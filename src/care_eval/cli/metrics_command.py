"""`care-eval metrics`."""

from argparse import Namespace

from care_eval.api.running import rescore
from care_eval.cli.ending import show_run
from care_eval.cli.parsing import flags_of


def execute(arguments: Namespace) -> int:
    return show_run(lambda: rescore(**flags_of(arguments)).layout, arguments.archive)
