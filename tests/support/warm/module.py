"""`module.py TOPIC ADDRESS MODULE ...` is `python -m MODULE ...`, whose workflow forks from the same warm process."""

import os
import runpy
import sys

from support.forks import fork_launched_workflows

from care_eval.runner.warm import WARM_VARIABLE

_, os.environ[WARM_VARIABLE], module = (sys.argv.pop(1) for _ in range(3))
fork_launched_workflows()
runpy.run_module(module, run_name="__main__", alter_sys=True)
