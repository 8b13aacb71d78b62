# A plain rerun must work after a kill. Every output is written whole or not at all, and the workflow has locks of its
# own, which die with their process.
ignore-incomplete: true
nolock: true
# All that decides a stored file is in its name, and the code behind a table is among its inputs.
rerun-triggers: [mtime, params]
# The default starts a solver for each choice of jobs, which pays only where there are temporary files.
scheduler: greedy
keep-going: true
cores: all
