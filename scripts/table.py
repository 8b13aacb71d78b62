from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.tabulate import derive_table

if __name__ == "__main__":
    run_job(derive_table, record=Path, name=str)
