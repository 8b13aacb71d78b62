"""The short result table that ends a run."""

from pathlib import Path

from care_eval.analysis.frontiers import frontier_matched_table
from care_eval.analysis.parallelbench import parallelbench_table, pbx_table
from care_eval.analysis.views import setting_views
from care_eval.report.summary import summary_text
from care_eval.report.tables import readable_table
from care_eval.stages.record import read_record
from care_eval.stages.tabulate import read_cells
from care_eval.store.files import write_text
from care_eval.study.layout import Layout
from care_eval.study.parallelbench import PARTS


def summarize(layout: Layout, record: Path) -> None:
    """Write the study's means, what they rest on, and what was and was not built."""
    study = read_record(record)
    cells, further = read_cells(layout, study), []
    # The companion protocols have a setting for every task or temperature, so their own tables say it shorter.
    if "pbx" in study.tables:
        rows = parallelbench_table(cells)
        further += readable_table("parallelbench", rows) if len(rows) <= len(PARTS) else []
        further += readable_table("pbx", pbx_table(cells))
        cells = cells[~cells["task"].isin(PARTS)]
    if "frontier" in study.tables:
        further += readable_table("frontier_matched", frontier_matched_table(cells))
        cells = cells[cells["canvas_entropy"].isna() | (cells["token_temp"] == 1)]
    write_text(layout.summary(study.name), summary_text(study, setting_views(cells), further))
