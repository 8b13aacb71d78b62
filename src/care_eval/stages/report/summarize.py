"""The two accounts of a whole study: the summary that ends a run, and Snakemake's HTML report."""

import subprocess
import sys
import tempfile
from pathlib import Path

from care_eval.analysis.cells import partial_of
from care_eval.analysis.views import setting_views
from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS
from care_eval.report.tables import as_text, conclusions_text, means_subtable
from care_eval.stages.failures import describe_failures
from care_eval.stages.listings import require_whole
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import StudyTables, excuse_if_partial
from care_eval.store.files import read_table
from care_eval.store.ownership import Ledger
from care_eval.study.config import Config
from care_eval.study.layout import Layout

_MOST_CONCLUSIONS = 8
_NO_PAIR = (
    "No conclusion, since no strategy has a baseline: a `none` at its compute, with no setting, such as `block`, that\n"
    "another strategy lacks. `care-eval compare A B` tests any two."
)


def summarize(layout: Layout, record: Path) -> None:
    """Write the study's conclusions and means, what they rest on, and what was and was not built."""
    tables = StudyTables.at(layout, record)
    try:
        text, warning = _summary(tables), partial_of(tables.cells)
    except Exception as error:
        text, warning = "", excuse_if_partial(tables.cells, error)
    if warning:
        failed = read_table(layout.table(tables.study.name, "cells"))[1]["failed"]
        text = f"{warning}\n{describe_failures(failed, whole=True)}\n\n{text}"
    # `closing_words` counts on these lines being the last.
    text += "".join(f"{line}\n" for line in tables.study.omissions)
    tables.ledger.write(layout.summary(tables.study.name), text)


def _summary(tables: StudyTables) -> str:
    study, cells, conclusions, further = tables.study, tables.cells, tables.conclusions(), []
    for product in PRODUCTS:
        if product.summarize and product.name in study.tables:
            subtables, cells = product.summarize(cells)
            further += subtables
    opening = [conclusions_text(conclusions, _MOST_CONCLUSIONS)] if len(conclusions) else []
    if not opening and "conclusions" in study.tables:
        opening = [_NO_PAIR]
    means = as_text([*map(means_subtable, setting_views(cells, tables.errors)), *further])
    closing = [
        "Values are means over seeds, ± one standard error.",
        f"Built tables: {', '.join(study.tables)}. Built figures: {', '.join(study.figures) or 'none'}.",
    ]
    return "\n\n".join([*opening, means, "\n".join(closing)]) + "\n"


def write_html_report(layout: Layout, record: Path, config: Config, snakefile: Path) -> None:
    """Snakemake's own report of the study, which only a second Snakemake can write."""
    study = read_record(record)
    require_whole(layout.store, study, "report or archive")
    with tempfile.TemporaryDirectory() as folder:
        configfile, page = Path(folder, "config.json"), Path(folder, "report.html")
        configfile.write_text(config.model_dump_json(exclude_unset=True), encoding="utf-8")
        command = [sys.executable, "-m", "snakemake", study.name, "--snakefile", str(snakefile), "--nolock"]
        done = subprocess.run([*command, "--report", page, "--configfile", configfile], capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"Snakemake could not write its report: {done.stderr.strip()[-1000:]}")
        Ledger.of_study(layout, study.name).write(layout.report(study.name), page.read_bytes())
