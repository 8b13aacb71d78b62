# `snakemake --profile slurm`. Only the canary, generation and scoring are submitted; all else runs where you type this.
executor: slurm
jobs: 50
local-cores: 2

# Your account and partition go here, and nowhere else. A key with large_ is for jobs that load 13 GB or more,
# and one with cpu_ for those that load no network and so ask for no GPU.
# default-resources:
#   slurm_account: my-lab
#   slurm_partition: gpu
#   cpu_slurm_partition: cpu
#   large_slurm_partition: big-gpu
#   large_gpu_model: a100    # or, where GPUs are asked for by --gres: large_gres: gpu:a100:1

# For jobs with a network. The canary and the timing jobs ask for what these do. A GPU in gres takes the place of this one.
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
