from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.draw import draw_figure

if __name__ == "__main__":
    run_job(draw_figure, record=Path, name=str)
