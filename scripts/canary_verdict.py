import json
from pathlib import Path

from care_eval.runner.canary import judge_canaries
from care_eval.stages.job import run_job

if __name__ == "__main__":
    run_job(judge_canaries, reports=lambda text: list(map(Path, json.loads(text))), verdict=Path)
