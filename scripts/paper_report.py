from pathlib import Path

from care_eval.paper.typeset import write_report
from care_eval.stages.job import run_job
from care_eval.study.exhibits import Paper

if __name__ == "__main__":
    run_job(write_report, record=Path, paper=Paper.model_validate_json)
