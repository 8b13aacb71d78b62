from pathlib import Path

from care_eval.stages.job import run_job
from care_eval.stages.score import score_in_own_process
from care_eval.study.shards import ScoreShard

if __name__ == "__main__":
    run_job(score_in_own_process, shard=ScoreShard.model_validate_json, manifest=Path, run_code="True".__eq__)
