from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.draw import write_figure_data

if __name__ == "__main__":
    run_job(write_figure_data, record=Path, file=str)
