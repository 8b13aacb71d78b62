from contextlib import suppress

from snakemake.utils import min_version

min_version("9.27")


# It checks the config, and plans each study's jobs.
include: "workflow/rules/common.smk"


# Snakemake's reader knows only UTF-8. Ours has read the file by now.
with suppress(UnicodeError):

    configfile: "config.yaml"


# In a clone: results/store, results/{study}, figures/{study}, logs and logs/studies/{study}.
pathvars:
    store=str(LAYOUT.store.root),
    results=str(LAYOUT.results("{study}")),
    figures=str(LAYOUT.figure("{study}", "").parent),
    logs=str(LAYOUT.logs),
    study_logs=str(LAYOUT.study_logs("{study}")),


report: "workflow/report/workflow.rst"


include: "workflow/hooks/start.smk"
include: "workflow/hooks/nodes.smk"
include: "workflow/hooks/end.smk"
include: "workflow/inputs/products.smk"
include: "workflow/inputs/code.smk"
include: "workflow/inputs/paper.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/canary.smk"
include: "workflow/rules/generate.smk"
include: "workflow/rules/score.smk"
include: "workflow/rules/analyze.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/paper.smk"
include: "workflow/rules/archive.smk"
include: "workflow/rules/site.smk"
include: "workflow/rules/targets.smk"


rule all:
    """Build the default study."""
    default_target: True
    input:
        stage_targets(JOBS.default_study, "report"),
