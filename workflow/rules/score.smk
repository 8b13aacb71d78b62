rule score_shard:
    """Load the evaluator once, and filter and score the cells of one model, task and seed."""
    input:
        samples=lambda wildcards: expand(
            "<store>/manifests/generate/{stem}.json", stem=NODES.job(wildcards.stem).shards
        ),
        scorers=lambda wildcards: JOBS.scorers(JOBS.score_shards[wildcards.stem]),
        canary=INPUTS.canary_verdict,
    output:
        manifest="<store>/manifests/score/{stem}.json",
    # Beside it the job writes {stem}.benchmark.tsv itself: Snakemake could not measure a fork.
    log:
        "<logs>/score/{stem}.log",
    conda:
        environment
    threads: NODES.threads
    resources:
        mem_mb=NODES.memory_mb,
        runtime=NODES.minutes,
    params:
        shard=lambda wildcards: JOBS.score_shards[wildcards.stem].to_json(),
        run_code=changes_no_result(JOBS.config.allow_code_execution),
    shell:
        "run_job score_shard --shard {params.shard:q} --run_code {params.run_code}"
        " --manifest {output.manifest:q} --log {log:q} --benchmark"


NODES.place(rules.score_shard)


checkpoint choose_settings:
    """In a tuned study, choose each method's best setting at each budget. Only those are then run at full size."""
    input:
        scores=lambda wildcards: INPUTS.trials[wildcards.key],
    output:
        choice="<results>/provenance/choice-{key}.json",
    log:
        "<study_logs>/choice-{key}.log",
    retries: 0
    localrule: True
    conda:
        environment
    params:
        choosing=lambda wildcards: INPUTS.choices[wildcards.key].to_json(),
    shell:
        "run_job choose_settings --choosing {params.choosing:q} --choice {output.choice:q} --log {log:q}"
