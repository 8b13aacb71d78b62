from pathlib import Path

from care_eval.stages.generate import generate_shard
from care_eval.stages.job import optional_int, run_job
from care_eval.store.format1 import read_shard

if __name__ == "__main__":
    run_job(
        generate_shard,
        shard=read_shard,
        manifest=Path,
        batch_size=optional_int,
        cache_mb=optional_int,
    )
