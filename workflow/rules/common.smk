import json
import re

from care_eval.planning.products import PRODUCTS, caption
from care_eval.runner.hooks import after_failure, after_success, before_first_job
from care_eval.runner.inputs import DATA_FILES, Inputs, submissions_state
from care_eval.runner.run import Run
from care_eval.store.format1 import shard_json
from care_eval.study.config import TARGETS

# It stands for `configfile:`, whose reader would take the seed 042 for 34, pass a repeated key and fail on UTF-16.
RUN = Run(workflow)
JOBS, LAYOUT, NODES, INPUTS = RUN.jobs, RUN.layout, RUN.nodes, Inputs(RUN)
OUTPUTS = f"--outputs={JOBS.config.outputs or ''}"

# `run_job NAME ...` calls the function that scripts/jobs.py has for NAME.
# The arguments go through a pipe, since those of a large study would not fit a command line.
shell.prefix(
    r"""set -euo pipefail; run_job() {{ printf '%s\0' "${{@:2}}" | {RUN.job_command:q} "$1" {OUTPUTS:q}; }}; """
)


wildcard_constraints:
    study="|".join(JOBS.names),
    stem=r"[\w./-]+",
    role="generator|evaluator|featurizer",
    key="[0-9a-f]+",


def any_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def environment(wildcards):
    """It is made from envs/environment.yaml. Snakemake would ask conda about it even in a run without conda."""
    return "care-eval" if RUN.uses_conda else None


def changes_no_result(setting):
    """A param whose change reruns nothing: Snakemake tracks none that takes `resources`."""
    return lambda wildcards, resources: json.dumps(setting)


def piece_of_shard(wildcards, resources):
    """It takes `resources` too, since another split must rerun nothing."""
    piece = JOBS.shards[wildcards.stem].piece
    return piece.to_json() if piece else "null"


def paper_choices(wildcards, kind):
    """Only those that this file depends on, so that a change to another leaves it alone."""
    return INPUTS.paper(wildcards).model_dump_json(include={"names": True, kind: {wildcards.name}})
