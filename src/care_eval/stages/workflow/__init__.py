"""Starting, watching and ending a run of the Snakefile."""
