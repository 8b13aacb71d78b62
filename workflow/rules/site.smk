rule site_pages:
    """Write the static site of a finished study, with the submissions and the paper's numbers beside it."""
    input:
        record=INPUTS.record,
        results=INPUTS.whole_study,
        code=INPUTS.site_code,
    output:
        page=update("<results>/site/index.html"),
    log:
        "<study_logs>/site.log",
    localrule: True
    conda:
        environment
    params:
        submissions=submissions_state,
    shell:
        "run_job site_pages --record {input.record:q} --log {log:q}"
