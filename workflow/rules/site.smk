rule site_pages:
    """Write the static site of a finished study, with the submissions and the paper's numbers beside it."""
    input:
        record=record_file,
        results=whole_study,
        code=site_code,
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
        "run_script site_pages --record {input.record:q} --log {log:q}"
