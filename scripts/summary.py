from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.summarize import summarize

if __name__ == "__main__":
    run_job(summarize, record=Path)
