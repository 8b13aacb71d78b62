"""The canary, and what the workflow asks Slurm."""
