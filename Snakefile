from snakemake.utils import min_version

min_version("9.27")


# It reads and checks config.yaml, and plans each study's jobs.
include: "workflow/rules/common.smk"


# In a clone: results/store, results/{study}, figures/{study}, logs and logs/studies/{study}.
pathvars:
    store=str(LAYOUT.store.root),
    results=str(LAYOUT.results("{study}")),
    figures=str(LAYOUT.figure("{study}", "").parent),
    logs=str(LAYOUT.logs),
    study_logs=str(LAYOUT.study_logs("{study}")),


report: "workflow/report/workflow.rst"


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


onstart:
    before_first_job(RUN)


onsuccess:
    after_success(RUN)


onerror:
    after_failure(RUN)


rule all:
    """Build the default study."""
    default_target: True
    input:
        INPUTS.target(JOBS.default_study, "report"),
