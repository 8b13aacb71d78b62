from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.draw import draw_workflow

if __name__ == "__main__":
    run_job(draw_workflow, record=Path, graph=str)
