"""Snakemake and `care-eval` themselves as forks of the tests' warm process, since their imports take seconds."""

import os
import sys
from pathlib import Path

from care_eval.runner import launch
from care_eval.runner.warm import WARM_VARIABLE, is_usable

SCRIPTS = Path(__file__).with_name("warm")
_START = Path(__file__).parents[2] / "scripts/start.py"


def python_m(module, options=()):
    """In the place of `python -m MODULE`. With a `subprocess` option that a fork would miss, it is just that."""
    address = os.environ.get(WARM_VARIABLE, "")
    if set(options) - {"cwd", "timeout", "input"} or not is_usable(address):
        return [sys.executable, "-m", module]
    return [sys.executable, str(_START), os.path.relpath(SCRIPTS / "module", _START.parent), "module", address, module]


def fork_launched_workflows():
    cold = launch._command
    launch._command = lambda options: [*python_m("snakemake"), *cold(options)[3:]]
