# The inputs and params of a study's targets, tables and figures.

import json
from collections import Counter

from care_eval.runner.run import stands_alone
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.keys import digest
from care_eval.study.layout import SUBMISSIONS
from care_eval.planning.products import PRODUCTS, caption, find_product

# The studies of which more is asked than their tables can give.
WANTED_WHOLE = set()
CHOOSING = {each.choosing.key: each.choosing for each in JOBS.plans.values() if each.choosing}
TRIALS = {key: JOBS.targets_up_to(each.record.name, "score") for key, each in CHOOSING.items()}
DATA_FILES = {product.data_file: product for product in PRODUCTS if product.data_file}


def plan(wildcards):
    return settled(wildcards.get("study", JOBS.default_study))


def stage_targets(study, stage):
    def targets(wildcards):
        settled(study)
        WANTED_WHOLE.add(study)
        # A site follows the report, as the archive does, and needs no archive.
        wanted = JOBS.targets_up_to(study, "report" if stage == "site" else stage)
        if SALVAGING:
            prepared = set(JOBS.targets(study, "prepare"))
            wanted = [file for file in wanted if file not in prepared]
        return wanted + [str(LAYOUT.site(study))] * (stage == "site")

    return targets


def whole_study(wildcards):
    return stage_targets(plan(wildcards).record.name, "report")(wildcards)


def trial_scores(wildcards):
    """With the manifests behind them, since Snakemake does not miss a file behind a present one."""
    return TRIALS[wildcards.key]


def changes_no_result(setting):
    """A param whose change reruns nothing: Snakemake tracks none that takes `resources`."""
    return lambda wildcards, resources: str(setting)


def record_file(wildcards):
    record = plan(wildcards).record
    return str(LAYOUT.record(record.name, record.key))


def before_replacing(wildcards):
    """The results of another grid stay the folder's until this one is scored, and so outlast a run that fails."""
    record = plan(wildcards).record
    replaces = LAYOUT.table(record.name, "cells").exists() and not LAYOUT.record(record.name, record.key).exists()
    return JOBS.targets(record.name, "score") if replaces else []


def cells_for(wildcards, product):
    """The cells table as an input, unless the study's grid cannot support the product."""
    record = plan(wildcards).record
    for reason in (reason for *skipped, reason in record.skipped if skipped == [product.kind, product.name]):
        raise WorkflowError(f"In the study {record.name}, the {product.kind} {product.name} {reason}.")
    if product.reads_samples or workflow.dag_settings.forceall:
        WANTED_WHOLE.add(record.name)
    return str(LAYOUT.table(record.name, "cells"))


def tables_behind(kind):
    def tables(wildcards):
        record, product = plan(wildcards).record, find_product(kind, wildcards.name)
        names = product.tables + [BY_DOCUMENT] * (product.needs_spreads and BY_DOCUMENT in record.tables)
        return [str(LAYOUT.table(record.name, name)) for name in names]

    return tables


def product_names(kind, leave_out=()):
    return "|".join(item.name for item in PRODUCTS if item.kind == kind and item.name not in leave_out)


def is_kept(study, name):
    """A clone has its studies' tables without their scores. Asked for one table or figure, it starts from those."""
    table = LAYOUT.table(study, name)
    wanted = study in WANTED_WHOLE or str(table) in workflow.dag.forcefiles or workflow.dag_settings.forceall
    return not wanted and table.exists() and stands_alone(JOBS, study)


def behind_table(wildcards):
    record, product = record_file(wildcards), find_product("table", wildcards.name)
    if product.name == BY_DOCUMENT and is_kept(plan(wildcards).record.name, BY_DOCUMENT):
        return {"record": ancient(record)}
    tables = [cells_for(wildcards, product), *tables_behind("table")(wildcards)]
    tables += JOBS.timed(plan(wildcards).record.name) * ("timings" in product.inputs)
    return {"record": record, "tables": tables, "code": table_code(wildcards)}


def behind_cells(wildcards):
    study, record = plan(wildcards).record.name, record_file(wildcards)
    table = str(LAYOUT.table(study, "cells"))
    if is_kept(study, "cells"):
        return {"record": ancient(record)}
    # Asked for one figure, Snakemake would not look behind a table that exists.
    if study in OPENED and JOBS.tables_outdated(study):
        workflow.dag.forcefiles.add(table)
    return {"record": record, "scores": JOBS.targets(study, "score"), "code": table_code(wildcards)}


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
                # What the record waits for depends on what the folder held before.
                inputs = [] if producer.name == "record" else producer.expand_input(values)[0]
                sources = map(rule_behind, map(str, inputs))
                edges.update((source[0], producer.name) for source in list(sources) if source)
        return found[file]

    rule_behind(str(LAYOUT.archive(plan(wildcards).record.name)))
    jobs = Counter(name for name, _ in set(filter(None, found.values())))
    return json.dumps({"jobs": jobs, "edges": sorted(edge for edge in edges if edge[0] != edge[1])}, sort_keys=True)


def submissions_state(wildcards):
    """Changes with any submission or receipt. They are no inputs, since anyone may have named them."""
    from care_eval.verify.submissions.entries import Receipts

    folders = (SUBMISSIONS, Receipts().folder) if SUBMISSIONS.is_dir() else ()
    return digest(sorted((str(file), file.lstat().st_mtime_ns) for folder in folders for file in folder.rglob("*")))
