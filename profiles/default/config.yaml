# A plain rerun must work after a kill. Every output is written whole or not at all, and the workflow has locks of its
# own, which die with their process.
ignore-incomplete: true
nolock: true
# Not `input`: all that decides a file is in its name, and a job has the canary as an input only once.
rerun-triggers: [mtime, params, code, software-env]
keep-going: true
cores: all
