from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.study.config import Config
from care_eval.verify.archive import write_archive

if __name__ == "__main__":
    run_job(write_archive, record=Path, config=Config.model_validate_json)
