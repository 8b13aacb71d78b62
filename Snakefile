from snakemake.utils import min_version

min_version("9.27")


report: "workflow/report/workflow.rst"


# It reads config.yaml.
include: "workflow/rules/common.smk"
include: "workflow/rules/checks.smk"
include: "workflow/rules/endings.smk"
include: "workflow/rules/nodes.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/canary.smk"
include: "workflow/rules/generate.smk"
include: "workflow/rules/score.smk"
include: "workflow/rules/analyze.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/archive.smk"
include: "workflow/rules/site.smk"
include: "workflow/rules/targets.smk"


rule all:
    """Build the default study."""
    default_target: True
    input:
        stage_targets(JOBS.default_study, "report"),
