from pathlib import Path

from care_eval.stages.draw import draw_workflow
from care_eval.stages.job import run_job

if __name__ == "__main__":
    run_job(draw_workflow, record=Path, graph=str)
