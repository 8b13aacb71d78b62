from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.prepare import fetch_model
from care_eval.study.specs import ModelSpec

if __name__ == "__main__":
    run_job(fetch_model, model=ModelSpec.model_validate_json, role=str, manifest=Path)
