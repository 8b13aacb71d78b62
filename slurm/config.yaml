# `snakemake --profile slurm`. Only the canary, generation and scoring are submitted; all else runs where you type this.
executor: slurm
jobs: 50
local-cores: 2

# Your account and partition go here, and nowhere else. A key with large_ is for jobs that load 13 GB or more.
# default-resources:
#   slurm_account: my-lab
#   slurm_partition: gpu
#   large_slurm_partition: big-gpu
#   large_gpu_model: a100

# The canary asks for what these do.
set-resources:
  generate_shard:
    gpu: 1
  score_shard:
    gpu: 1
set-threads:
  generate_shard: 4
  time_cells: 4
  score_shard: 4

# Each attempt asks for more memory and time, and goes on from the last saved batch. So does a pre-empted job.
retries: 2
slurm-requeue: true
keep-going: true
latency-wait: 60
