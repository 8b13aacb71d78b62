rule canary_job:
    """On a real node, try the GPU, the store's locks, the sandbox, and each model's load and one batch."""
    input:
        needs=INPUTS.canary_needs,
    output:
        report="<store>/manifests/canary/{stem}.json",
    log:
        "<logs>/canary/{stem}.log",
    conda:
        environment
    threads: 4
    resources:
        **NODES.canary_resources(),
    params:
        canary=lambda wildcards: NODES.canary(wildcards).canary.to_json(),
        batch_size=changes_no_result(JOBS.config.batch_size),
    shell:
        "run_job canary_job --canary {params.canary:q} --batch_size {params.batch_size}"
        " --report {output.report:q} --log {log:q}"


rule canary_verdict:
    """Let a study's jobs be queued, or name all that its canaries found wrong."""
    input:
        reports=lambda wildcards: INPUTS.canary_reports(wildcards.stem.rpartition("-")[0]),
    output:
        verdict="<store>/manifests/canary_verdict/{stem}.json",
    log:
        "<logs>/canary/{stem}.log",
    retries: 0
    localrule: True
    conda:
        environment
    params:
        reports=lambda wildcards, input: json.dumps(list(input.reports)),
    shell:
        "run_job canary_verdict --reports {params.reports:q} --verdict {output.verdict:q} --log {log:q}"
