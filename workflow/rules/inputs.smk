# The rules' input and param functions.

import json
from collections import Counter
from functools import cache
from importlib.resources import files

from care_eval.stages.workflow.staleness import stands_alone
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.keys import digest
from care_eval.study.layout import PACKAGE, SUBMISSIONS
from care_eval.study.plugins.imports import code_behind
from care_eval.study.planning.products import PRODUCTS, caption, find_product, tables_of_tests

# The studies of which more is asked than their tables can give.
WANTED_WHOLE = set()
CODE_READ = {}
CHOOSING = {each.choosing.key: each.choosing for each in JOBS.plans.values() if each.choosing}
TRIALS = {key: JOBS.targets_up_to(each.record.name, "score") for key, each in CHOOSING.items()}
DATA_FILES = {product.data_file: product for product in PRODUCTS if product.data_file}
SUMMARY_MODULES = [module for product in PRODUCTS if product.summarize for module in product.modules]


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


@cache
def source(*modules):
    """All code behind these modules."""
    return list(map(str, code_behind(*(f"care_eval.{module}" for module in modules), read=CODE_READ)))


@cache
def last_edit():
    return max(file.stat().st_mtime for file in PACKAGE.rglob("*.*") if file.suffix != ".pyc" and file.is_file())


def edited_since(output, *modules):
    """As inputs, the code that makes `output` stale. The rest of it would only slow Snakemake down."""
    if not output.exists() or last_edit() <= (made := output.stat().st_mtime):
        return []
    return [file for file in source(*modules) if Path(file).stat().st_mtime > made]


def table_code(wildcards):
    name = wildcards.get("name", "cells")
    table = LAYOUT.table(plan(wildcards).record.name, name)
    measuring = ["protocols.prefix.scorer", "metrics.without_each"] * (name == BY_DOCUMENT)
    return edited_since(table, "stages.report.tabulate", *find_product("table", name).modules, *measuring)


def figure_code(wildcards):
    name = wildcards.get("name", "workflow")
    figure = LAYOUT.figure(plan(wildcards).record.name, name)
    return edited_since(figure, "stages.report.draw", *find_product("figure", name).modules)


def figure_data_code(wildcards):
    data = LAYOUT.figure_data(plan(wildcards).record.name, wildcards.file)
    return edited_since(data, "stages.report.draw", *DATA_FILES[wildcards.file].modules)


def summary_code(wildcards):
    return edited_since(LAYOUT.summary(plan(wildcards).record.name), "stages.report.summarize", *SUMMARY_MODULES)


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
                sources = map(rule_behind, map(str, producer.expand_input(values)[0]))
                edges.update((source[0], producer.name) for source in list(sources) if source)
        return found[file]

    rule_behind(str(LAYOUT.archive(plan(wildcards).record.name)))
    jobs = Counter(name for name, _ in set(filter(None, found.values())))
    return json.dumps({"jobs": jobs, "edges": sorted(edge for edge in edges if edge[0] != edge[1])}, sort_keys=True)


def site_code(wildcards):
    page = Path(files("care_eval"), "site/page")
    return sorted({*map(str, page.rglob("*.*")), *source("site.build")})


def submissions_state(wildcards):
    """Changes with any submission or receipt. They are no inputs, since anyone may have named them."""
    from care_eval.verify.submissions.receipts import Receipts

    folders = (SUBMISSIONS, Receipts().folder) if SUBMISSIONS.is_dir() else ()
    return digest(sorted((str(file), file.lstat().st_mtime_ns) for folder in folders for file in folder.rglob("*")))


def paper_of(wildcards):
    return JOBS.config.studies[plan(wildcards).record.name].paper


def exhibit_names(kind):
    names = (name for study in JOBS.config.studies.values() for name in getattr(study.paper, f"{kind}s"))
    return "|".join(map(re.escape, names)) or "(?!)"


def exhibit_of(wildcards, kind):
    if (exhibit := getattr(paper_of(wildcards), f"{kind}s").get(wildcards.name)) is None:
        raise WorkflowError(f"The study {plan(wildcards).record.name} has no {kind} {wildcards.name} under `paper`.")
    return exhibit


def choice_of(kind):
    """Only what this file depends on, so that another's change leaves it alone."""
    return lambda wildcards: paper_of(wildcards).model_dump_json(include={"names": True, f"{kind}s": {wildcards.name}})


def table_files(wildcards, names):
    record = plan(wildcards).record
    return [str(LAYOUT.table(record.name, name)) for name in record.tables if name in ("cells", *names)]


def behind_exhibit(kind):
    def tables(wildcards):
        try:
            product = find_product(kind, exhibit_of(wildcards, kind).of)
        except UserError as error:
            raise WorkflowError(str(error)) from None
        if kind == "figure" and product.reads_samples:
            WANTED_WHOLE.add(plan(wildcards).record.name)
        own = [product.name, *[BY_DOCUMENT] * product.needs_spreads] if kind == "table" else product.tables
        return table_files(wildcards, own)

    return tables


def behind_text(wildcards):
    return table_files(wildcards, tables_of_tests(plan(wildcards).record.tables))


def behind_report(wildcards):
    """It draws the figures itself, with the author's names. A clone has those of traces, and cannot draw them again."""
    record = plan(wildcards).record
    graph = LAYOUT.rule_graph(record.name)
    # Without the scores, the graph would be made anew with none of their jobs.
    is_wanted = "workflow" in record.figures and not (graph.exists() and stands_alone(JOBS, record.name))
    return table_files(wildcards, record.tables) + [str(graph)] * is_wanted


def paper_files(study, report):
    def files(wildcards):
        paper = JOBS.config.studies[settled(study).record.name].paper
        names = ["numbers.tex", *(f"{name}.tex" for name in paper.tables), *(f"{name}.pdf" for name in paper.figures)]
        return [str(LAYOUT.paper(study, name)) for name in names + ["report.pdf"] * report]

    return files
