# The code behind a table, a figure or a site, as inputs, so that an edit makes them again.

from functools import cache

from care_eval.study.layout import PACKAGE
from care_eval.plugins.imports import code_behind

CODE_READ = {}
SUMMARY_MODULES = [module for product in PRODUCTS if product.summarize for module in product.modules]


@cache
def source(*modules):
    """All code behind these modules."""
    return list(map(str, code_behind(*modules, read=CODE_READ)))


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
    measuring = ["care_eval.protocols.prefix.scorer"] * (name == BY_DOCUMENT)
    return edited_since(table, "care_eval.stages.report.tabulate", *find_product("table", name).modules, *measuring)


def figure_code(wildcards):
    name = wildcards.get("name", "workflow")
    figure = LAYOUT.figure(plan(wildcards).record.name, name)
    return edited_since(figure, "care_eval.stages.report.draw", *find_product("figure", name).modules)


def figure_data_code(wildcards):
    data = LAYOUT.figure_data(plan(wildcards).record.name, wildcards.file)
    return edited_since(data, "care_eval.stages.report.draw", *DATA_FILES[wildcards.file].modules)


def summary_code(wildcards):
    return edited_since(LAYOUT.summary(plan(wildcards).record.name), "care_eval.stages.report.summarize", *SUMMARY_MODULES)


def site_code(wildcards):
    page = PACKAGE / "site/page"
    return sorted({*map(str, page.rglob("*.*")), *source("care_eval.site.build")})
