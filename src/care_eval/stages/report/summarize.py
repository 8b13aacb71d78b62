"""The two accounts of a whole study: the summary that ends a run, and Snakemake's HTML report."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from care_eval.analysis.cells import partial_of
from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS
from care_eval.planning.record import StudyRecord
from care_eval.report.tables import summary_text
from care_eval.stages.failures import describe_failures
from care_eval.stages.listings import require_whole
from care_eval.stages.record import read_record
from care_eval.stages.report.inputs import excuse_if_partial, read_cells, read_conclusions, read_input
from care_eval.store.files import read_table
from care_eval.store.ownership import Ledger
from care_eval.study.config import Config
from care_eval.study.layout import Layout


def summarize(layout: Layout, record: Path) -> None:
    """Write the study's conclusions and means, what they rest on, and what was and was not built."""
    study = read_record(record)
    cells = read_cells(layout, study)
    try:
        text, warning = _summary(layout, study, cells), partial_of(cells)
    except Exception as error:
        text, warning = "", excuse_if_partial(cells, error)
    if warning:
        failed = read_table(layout.table(study.name, "cells"))[1]["failed"]
        text = f"{warning}\n{describe_failures(failed, whole=True)}\n\n{text}"
    Ledger.of_study(layout, study.name).write(layout.summary(study.name), text)


def _summary(layout: Layout, study: StudyRecord, cells: pd.DataFrame) -> str:
    conclusions = read_conclusions(layout, study, cells)
    further = []
    for table in PRODUCTS:
        if table.summarize and table.name in study.tables:
            subtables, cells = table.summarize(cells)
            further += subtables
    return summary_text(study, conclusions, read_input("views", layout, study, cells), further)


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
