rule html_report:
    """Write Snakemake's report of a finished study."""
    input:
        record=INPUTS.record,
        results=INPUTS.whole_study,
        snakefile=Path(workflow.basedir, "Snakefile"),
    output:
        html=update("<results>/report.html"),
    log:
        "<study_logs>/html_report.log",
    localrule: True
    conda:
        environment
    params:
        config=lambda wildcards: JOBS.config_of(INPUTS.study(wildcards).name),
    shell:
        "run_job html_report --record {input.record:q} --config {params.config:q}"
        " --snakefile {input.snakefile:q} --log {log:q}"


rule zip:
    """Pack a study for reviewers, who check it with `care-eval verify`."""
    input:
        record=INPUTS.record,
        results=INPUTS.whole_study,
        html="<results>/report.html",
    output:
        archive=update("<results>/archive.zip"),
    log:
        "<study_logs>/archive.log",
    localrule: True
    conda:
        environment
    params:
        config=lambda wildcards: JOBS.config_of(INPUTS.study(wildcards).name),
    shell:
        "run_job zip --record {input.record:q} --config {params.config:q} --log {log:q}"
