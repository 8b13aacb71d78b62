from pathlib import Path

from care_eval.metrics.mauve_score import import_without_networks
from care_eval.stages.job import run_job
from care_eval.stages.score import score_shard
from care_eval.study.specs import ScoreShard

if __name__ == "__main__":
    import_without_networks()
    run_job(score_shard, shard=ScoreShard.model_validate_json, manifest=Path, run_code="True".__eq__)
