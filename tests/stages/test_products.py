from dataclasses import replace
from importlib.util import find_spec

import pypdfium2
import pytest
from support.figures import CODE_NAME, faults
from support.studies import Study

from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS, chosen_products, find_product, obstacle
from care_eval.plugins.imports import code_behind
from care_eval.report.names import in_prose
from care_eval.stages.report.draw import draw_figure, draw_page
from care_eval.stages.report.inputs import StudyTables
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table
from care_eval.study.requirements import Design, nothing


@pytest.mark.parametrize("product", PRODUCTS[1:], ids=lambda product: f"{product.kind}-{product.name}")
def test_a_product_names_code_and_tables_that_exist(product):
    assert product.modules and all(map(find_spec, product.modules))
    assert bool(product.data_file) == bool(product.write_data)
    assert all(find_product("table", table) for table in product.tables)
    assert product.kind != "figure" or not CODE_NAME.findall(in_prose(product.caption))


def test_a_product_depends_on_its_declaration_its_function_and_the_metrics_and_no_other_file_of_figures():
    files = code_behind(*find_product("figure", "pareto").modules)
    names = {f"{file.parent.name}/{file.name}" for file in files}
    assert {"prefix/products.py", "prefix/figures.py", "report/style.py", "prefix/declarations.py"} <= names
    assert "prefix/trace_figures.py" not in names


def test_only_the_errors_by_document_the_seconds_the_decoys_and_figures_of_traces_read_the_store():
    reading = [product.name for product in PRODUCTS if product.reads_samples]
    assert reading == ["by_document", "seconds", "decoys", "token_stability", "replacement_rate"]


def test_a_product_brings_its_tables_and_is_skipped_with_them():
    chosen = [product.name for product in chosen_products(["effect_sizes"])]
    assert chosen == ["cells", "by_document", "anova", "effect_sizes"]
    undemanding = replace(find_product("figure", "effect_sizes"), obstacle=nothing)
    assert "two or more seeds" in obstacle(undemanding, Design([], set()))


def test_a_figure_has_all_settings_on_the_one_page_of_its_pdf(tmp_path):
    study = Study(tmp_path, token_temp=[0.7, 0.8, 0.9, 1], strategies=["none"])
    study.score()
    page = draw_page(StudyTables(study.layout, study.plan.record), "nfe_audit")
    assert not study.layout.figure("test", "nfe_audit").exists()
    draw_figure(study.layout, study.record, "nfe_audit")
    written = [page.get_size() for page in pypdfium2.PdfDocument(study.layout.figure("test", "nfe_audit"))]
    assert written == [pytest.approx((5.5 * 72, page.get_figheight() * 72))]
    titles = [" ".join(axes.get_title("left").split()) for axes in page.axes]
    assert titles == [f"({a}) token temperature {t}" for a, t in zip("abcd", (0.7, 0.8, 0.9, 1), strict=True)]
    assert faults(study.layout.figure("test", "nfe_audit")) == []
    with pytest.raises(UserError, match="pareto"):
        draw_page(StudyTables(study.layout, study.plan.record), "paretto")


def test_a_summary_says_why_its_table_of_conclusions_is_empty(tmp_path):
    strategies = ["none:block=4", "high_entropy:block=4", "random_order"]
    study = Study(tmp_path, None, {"products": ["conclusions"]}, strategies=strategies).score()
    for table in ("by_document", "conclusions"):
        derive_table(study.layout, study.record, table)
    summarize(study.layout, study.record)
    assert study.layout.summary("test").read_text().startswith("No conclusion, since no strategy has a baseline")
