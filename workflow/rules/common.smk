import json
import os
import re
import sys
import time
from collections import Counter
from functools import cache
from importlib.resources import files

from snakemake.exceptions import WorkflowError
from snakemake.utils import update_config

from care_eval.errors import UserError
from care_eval.records import read_document
from care_eval.study.config import STAGES, parse_config
from care_eval.study.demand import ALLOW_CPU_VARIABLE
from care_eval.study.fingerprints import SHARED_MEMO_VARIABLE
from care_eval.study.plugins.imports import code_behind
from care_eval.study.jobs import TABLE_SUFFIXES, Jobs
from care_eval.study.keys import digest
from care_eval.study.layout import SUBMISSIONS
from care_eval.study.products import PRODUCTS, caption, find_product


def read_config():
    """As `configfile:` would, but with our reader, which refuses a repeated key and names a fault's line."""
    given, default, settings = list(workflow.overwrite_configfiles), Path("config.yaml"), workflow.config_settings
    replaced = given and (settings.replace_workflow_config or not default.exists())
    for file in given if replaced else [default, *given]:
        if isinstance(content := read_document(Path(file)), dict):
            update_config(config, content)
    update_config(config, settings.config)
    if re.search("[{}]", str(config.get("outputs"))):
        raise UserError("outputs cannot hold braces, which Snakemake takes for wildcards. Rename the folder.")
    return config


os.environ[SHARED_MEMO_VARIABLE] = str(Path(".snakemake", "fingerprints").resolve())
try:
    JOBS = Jobs(parse_config(read_config()))
except UserError as error:
    raise WorkflowError(str(error)) from None

STARTED = time.time()
LAYOUT = JOBS.layout
# Under one `outputs` folder there is one study, and paths do not name it.
STUDY = "{study}"
ENVIRONMENT = str(Path(workflow.basedir, "envs", "environment.yaml"))

# `run_script NAME ...` runs scripts/NAME.py. It is defined here, not spelt out in the rules, because
# Snakemake reruns a rule whose command changed, and moving the clone or its environment must rerun nothing.
# The arguments go through a pipe, since those of a large study would not fit a command line.
COMMAND = [sys.executable, str(Path(workflow.basedir, "scripts", "start.py")), f"--outputs={JOBS.config.outputs or ''}"]
shell.prefix(
    "set -euo pipefail; "
    + f"export {ALLOW_CPU_VARIABLE}=1; " * JOBS.config.resources.allow_cpu
    + r"""run_script() {{ printf '%s\0' "${{@:2}}" | {COMMAND[0]:q} {COMMAND[1]:q} "$1" {COMMAND[2]:q} -; }}; """
)


wildcard_constraints:
    study="|".join(JOBS.plans),
    stem=r"[\w./-]+",
    role="generator|evaluator|featurizer",
    key="[0-9a-f]+",


def plan(wildcards):
    study = wildcards.get("study", JOBS.default_study)
    open_study(study)
    return JOBS.plan(study)


def stage_targets(study, stage):
    def targets(wildcards):
        open_study(study)
        # A site follows the report, as the archive does, and needs no archive.
        wanted = JOBS.targets_up_to(study, "report" if stage == "site" else stage)
        if SALVAGING:
            prepared = set(JOBS.targets(study, "prepare"))
            wanted = [file for file in wanted if file not in prepared]
        return wanted + [str(LAYOUT.site(study))] * (stage == "site")

    return targets


def record_file(wildcards):
    record = plan(wildcards).record
    return str(LAYOUT.record(record.name, record.key))


def supported_cells(kind):
    """The cells table as an input, unless the study's grid cannot support the product."""

    def cells_file(wildcards):
        record = plan(wildcards).record
        for skipped_kind, name, reason in record.skipped:
            if skipped_kind == kind and (wildcards.get("name") or wildcards.file) in (name, find_product(kind, name).data_file):
                raise WorkflowError(f"In the study {record.name}, the {kind} {name} {reason}.")
        return str(LAYOUT.table(record.name, "cells"))

    return cells_file


def tables_behind(kind):
    return lambda wildcards: [
        str(LAYOUT.table(plan(wildcards).record.name, table)) for table in find_product(kind, wildcards.name).tables
    ]


def rule_graph(wildcards):
    """The study's DAG, from its archive back to the downloads, as jobs per rule and edges between rules."""
    # The canary is left out: it runs once, and the figure must not depend on when it is drawn.
    rules, found, edges = [rule for rule in workflow.rules if not rule.name.startswith("canary_")], {}, set()

    def rule_behind(file):
        if file not in found:
            found[file] = None
            for producer in (each for each in rules if each.is_producer(file)):
                values = producer.get_wildcards(file)
                found[file] = producer.name, tuple(sorted(values.items()))
                sources = map(rule_behind, map(str, producer.expand_input(values)[0]))
                edges.update((source[0], producer.name) for source in list(sources) if source)
        return found[file]

    rule_behind(str(LAYOUT.archive(plan(wildcards).record.name)))
    jobs = Counter(name for name, _ in set(filter(None, found.values())))
    return json.dumps({"jobs": jobs, "edges": sorted(edges)}, sort_keys=True)


def product_names(kind, leave_out=()):
    return "|".join(item.name for item in PRODUCTS if item.kind == kind and item.name not in leave_out)


@cache
def source(*modules):
    """All code behind these modules, as inputs, so that editing any of it reruns the rules that use it."""
    return list(map(str, code_behind(*(f"care_eval.{module}" for module in modules))))


def site_code(wildcards):
    page = Path(files("care_eval"), "site/page")
    return sorted({*map(str, page.rglob("*.*")), *source("site.build")})


def submissions_state(wildcards):
    """Changes with any submission or receipt. They are no inputs, since anyone may have named them."""
    from care_eval.verify.submissions.receipts import Receipts

    folders = (SUBMISSIONS, Receipts().folder) if SUBMISSIONS.is_dir() else ()
    return digest(sorted((str(file), file.lstat().st_mtime_ns) for folder in folders for file in folder.rglob("*")))
