from pathlib import Path

from care_eval.stages.canary import fly_canary
from care_eval.stages.job import optional_int, run_job
from care_eval.study.canary import Canary

if __name__ == "__main__":
    run_job(fly_canary, canary=Canary.model_validate_json, report=Path, batch_size=optional_int)
