"""ParallelBench's items, prompts and scorers. The project holds none of its items or templates."""
