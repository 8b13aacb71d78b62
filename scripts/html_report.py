from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.report.summarize import write_html_report
from care_eval.study.config import Config

if __name__ == "__main__":
    run_job(write_html_report, record=Path, config=Config.model_validate_json, snakefile=Path)
