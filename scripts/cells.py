from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.tabulate import gather_cells

if __name__ == "__main__":
    run_job(gather_cells, record=Path)
