"""From a study's grids to its cells, jobs and products."""
