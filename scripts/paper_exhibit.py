from pathlib import Path

from care_eval.paper.exhibits import write_exhibit
from care_eval.stages.job import run_job
from care_eval.study.exhibits import Paper

if __name__ == "__main__":
    run_job(write_exhibit, record=Path, paper=Paper.model_validate_json, file=str)
