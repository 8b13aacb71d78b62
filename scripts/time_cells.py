from pathlib import Path

from care_eval.planning.timing import TimingJob
from care_eval.stages.job import run_job
from care_eval.stages.time_cells import time_cells

if __name__ == "__main__":
    run_job(time_cells, job=TimingJob.model_validate_json, manifest=Path)
