from pathlib import Path

from care_eval.planning.timing import TimingJob
from care_eval.stages.generate.timing import time_cells
from care_eval.stages.job import run_job

if __name__ == "__main__":
    run_job(time_cells, job=TimingJob.model_validate_json, manifest=Path)
