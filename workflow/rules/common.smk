import os
import re
import sys

from snakemake.exceptions import WorkflowError

from care_eval.errors import UserError
from care_eval.runner.warm import WARM_VARIABLE
from care_eval.store.format1 import shard_json
from care_eval.study.config import PAPER_TARGETS, TARGETS
from care_eval.planning.config_file import merged_configs
from care_eval.planning.demand import ALLOW_CPU_VARIABLE
from care_eval.study.fingerprints import SHARED_MEMO_VARIABLE
from care_eval.planning.jobs import Jobs

os.environ[SHARED_MEMO_VARIABLE] = str(Path(".snakemake", "fingerprints").resolve())
try:
    GIVEN = workflow.config_settings
    config.update(merged_configs(list(workflow.overwrite_configfiles), GIVEN.replace_workflow_config, GIVEN.config))
    JOBS = Jobs.of_sound_studies(config)
except UserError as error:
    raise WorkflowError(str(error)) from None
LAYOUT = JOBS.layout

# `run_script NAME ...` runs scripts/NAME.py, in the Python that runs Snakemake unless conda is to choose it.
# The arguments go through a pipe, since those of a large study would not fit a command line.
USES_CONDA = "conda" in map(str, workflow.deployment_settings.deployment_method)
COMMAND = [
    "python" if USES_CONDA else sys.executable,
    str(Path(workflow.basedir, "scripts", "start.py")),
    f"--outputs={JOBS.config.outputs or ''}",
]
shell.prefix(
    "set -euo pipefail; "
    # A fork would leave conda's environment, or the allocation of a job that lands on the submitting host.
    + f"export {WARM_VARIABLE}=off; " * (USES_CONDA or not workflow.is_main_process)
    + f"export {ALLOW_CPU_VARIABLE}=1; " * JOBS.config.resources.allow_cpu
    + r"""run_script() {{ printf '%s\0' "${{@:2}}" | {COMMAND[0]:q} {COMMAND[1]:q} "$1" {COMMAND[2]:q} -; }}; """
)


wildcard_constraints:
    study="|".join(JOBS.names),
    stem=r"[\w./-]+",
    role="generator|evaluator|featurizer",
    key="[0-9a-f]+",


def environment(wildcards):
    """The one that envs/environment.yaml makes. Snakemake would ask conda about it even in a run without conda."""
    return "care-eval" if USES_CONDA else None
