rule site_pages:
    """Write the static site of a finished study, with the submissions and the paper's numbers beside it."""
    input:
        record=record_file,
        results=lambda wildcards: JOBS.all_targets(plan(wildcards).record.name),
        code=site_code,
    output:
        page=LAYOUT.site(STUDY),
    log:
        LAYOUT.study_logs(STUDY) / "site.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        submissions=submissions_state,
    shell:
        "run_script site_pages --record {input.record:q} --log {log:q}"
