from pathlib import Path

from care_eval.planning.tuning import Choosing
from care_eval.stages.choose import choose_settings
from care_eval.stages.job import run_job

if __name__ == "__main__":
    run_job(choose_settings, choosing=Choosing.model_validate_json, choice=Path)
