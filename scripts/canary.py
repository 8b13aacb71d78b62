from pathlib import Path

from care_eval.runner.canary import Canary
from care_eval.runner.canary_job import fly_canary
from care_eval.stages.job import optional_int, run_job

if __name__ == "__main__":
    run_job(fly_canary, canary=Canary.model_validate_json, report=Path, batch_size=optional_int)
