"""Building an archive's tables and figures again from its scores, and comparing."""

import re
from pathlib import Path
from textwrap import shorten

import numpy as np
import pandas as pd

from care_eval.planning.jobs import TABLE_SUFFIXES
from care_eval.planning.products import find_product
from care_eval.planning.record import StudyRecord
from care_eval.stages.record import product_files, read_record
from care_eval.stages.report.draw import draw_figure, write_figure_data
from care_eval.stages.report.inputs import read_cells
from care_eval.stages.report.summarize import summarize
from care_eval.stages.report.tabulate import derive_table, gather_cells, save_table
from care_eval.store.files import read_table, write_json
from care_eval.store.format1 import restated
from care_eval.store.ownership import Ledger
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.layout import PACKAGE, Layout, caption_files
from care_eval.verify.anonymity import Anonymiser
from care_eval.verify.findings import Findings
from care_eval.verify.submissions.results import differing_columns

#: How far other buckets may move MAUVE's standard error, as a share of it, and a joint gap, in standard errors.
KMEANS_SHARE, _KMEANS_ERRORS = 0.4, 2
_PRODUCER = re.compile(rb"/Producer \(([^)]*)\)")


def check_products(folder: Path, record: Path, findings: Findings, tables_version: int) -> None:
    """Each rebuilt file takes the place of the archived one."""
    layout, study, same_code = Layout(folder), read_record(record), _same_code(folder)
    name = study.name
    tables = {table: read_table(layout.table(name, table))[0].to_pandas() for table in study.tables}
    data = [file for figure in study.figures if (file := find_product("figure", figure).data_file)]
    figures = [layout.figure(name, figure) for figure in study.figures]
    files = [layout.table(name, table, suffix) for table in study.tables for suffix in TABLE_SUFFIXES[1:]]
    files += [layout.summary(name), *(layout.figure_data(name, file) for file in data), *figures]
    # An archive of an earlier release has no captions, so these are not missed.
    archived = {path: path.read_bytes() for path in [*files, *caption_files(files)] if path.exists()}
    findings.faults += [f"{path.relative_to(folder)} is missing" for path in files if path not in archived]

    Ledger.of_study(layout, name).adopt(filter(Path.exists, product_files(layout, name, study)))
    _restore_paths_as_labels(record, study, tables["cells"])
    gather_cells(layout, record)
    for table in (table for table in study.tables if table != "cells"):
        derive_table(layout, record, table)
        if table == BY_DOCUMENT:
            _allow_for_kmeans(layout, study, tables[table], same_code, findings)
    for figure in study.figures:
        draw_figure(layout, record, figure)
    for file in data:
        write_figure_data(layout, record, file)
    summarize(layout, record)

    for table, before in tables.items():
        rebuilt = read_table(layout.table(name, table))[0].to_pandas()
        if tables_version == 1 and (earlier := restated(table, before.columns)):
            before = before.drop(columns=earlier)
            findings.skip("The standard errors of means in its tables, which that release took over seeds.")
        # A later release may reword its sentences.
        if not same_code:
            before = before.drop(columns="sentence", errors="ignore")
            rebuilt = _rows_of_its_release(table, rebuilt, before)
        for column in differing_columns(before, rebuilt):
            findings.faults.append(f"The table {table} does not follow from the scores in {column}")
    changed = [path for path, content in archived.items() if path.read_bytes() != content]
    excused = []
    for path in changed:
        # Another release may word a table otherwise, and another matplotlib draws other bytes.
        if same_code and _PRODUCER.findall(archived[path]) in ([], _PRODUCER.findall(path.read_bytes())):
            findings.faults.append(f"{path.relative_to(folder)} differs from the one rebuilt from the scores")
        else:
            excused.append(path.name)
    if excused:
        # A line for each would crowd out the other remarks.
        said = f"{len(excused)} of {len(archived)} files differ from those rebuilt, but so does the code that made them"
        findings.remark(f"{said}: {shorten(', '.join(excused), 200)}")
    if not findings.faults:
        same = sum(path not in changed for path in figures)
        findings.passed.append(f"All {len(tables)} tables were rebuilt with the same values.")
        findings.passed.append(f"All {len(figures)} figures were drawn again, {same} of them to the byte.")


def _rows_of_its_release(table: str, rebuilt: pd.DataFrame, archived: pd.DataFrame) -> pd.DataFrame:
    """A later release may keep the errors of more pairs, and add rows at the end of any other table."""
    if table != BY_DOCUMENT or archived.empty:
        return rebuilt.head(len(archived))
    # An error is looked up by its samples. Of several pairs with the same ones, any may have given the row its names.
    names = archived.filter(regex="^[ab](_|$)")
    return rebuilt.set_index("samples").reindex(archived["samples"]).reset_index().assign(**names)


def _restore_paths_as_labels(record: Path, study: StudyRecord, cells: pd.DataFrame) -> None:
    """Earlier releases told things of one name apart by their paths, which they cut down in the record alone."""
    restored = {}
    for field, column in (("labels", "model"), ("corpora", "corpus")):
        shown = dict(zip(cells["setup"], cells[column], strict=True))
        restored[field] = {
            setup: shown[setup] if setup in shown and Anonymiser().value(shown[setup]) == label else label
            for setup, label in getattr(study, field).items()
        }
    if restored != {"labels": study.labels, "corpora": study.corpora}:
        write_json(record, {"study": study.model_dump(mode="json") | restored})


def _allow_for_kmeans(
    layout: Layout, study: StudyRecord, archived: pd.DataFrame, same_code: bool, findings: Findings
) -> None:
    """On another processor k-means can settle elsewhere. The other tables then take the archive's errors."""
    rebuilt = read_table(layout.table(study.name, BY_DOCUMENT))[0].to_pandas()
    if not same_code:
        rebuilt = _rows_of_its_release(BY_DOCUMENT, rebuilt, archived)
    differing = set(differing_columns(archived, rebuilt))
    if differing and differing <= {"mauve_se", "mauve_joint_gap"} and len(archived) == len(rebuilt):
        se = rebuilt["mauve_se"]
        reach = {"mauve_se": KMEANS_SHARE * se, "mauve_joint_gap": _KMEANS_ERRORS * se}
        if all(np.allclose(archived[c], rebuilt[c], 0, reach[c].fillna(0), equal_nan=True) for c in differing):
            findings.remark("MAUVE's errors by document differ, within the noise of k-means.")
            save_table(layout, study.name, study.settings, BY_DOCUMENT, archived, read_cells(layout, study))


def _same_code(folder: Path) -> bool:
    """Whether the archive was made by the code that is now running."""
    pairs = ((file, folder / "code" / "care_eval" / file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py"))
    return all(archived.is_file() and archived.read_bytes() == own.read_bytes() for own, archived in pairs)
