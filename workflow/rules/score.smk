rule score_shard:
    """Load the evaluator once, and filter and score the cells of one model, task and seed."""
    input:
        samples=lambda wildcards: [JOBS.manifest("generate", stem) for stem in JOBS.score_shards[wildcards.stem].shards],
        scorers=lambda wildcards: JOBS.scorers(JOBS.score_shards[wildcards.stem]),
        canary=canary_verdict,
    output:
        manifest=JOBS.manifest("score", "{stem}"),
    log:
        LAYOUT.logs / "score/{stem}.log",
    benchmark:
        LAYOUT.logs / "score/{stem}.benchmark.tsv"
    conda:
        ENVIRONMENT
    threads: job_threads
    resources:
        **{name: by_size(name) for name in PLACING},
        mem_mb=job_memory,
        runtime=job_minutes,
        # Not a param: giving or withdrawing it must rerun nothing.
        run_code=str(JOBS.config.allow_code_execution),
    params:
        shard=lambda wildcards: JOBS.score_shards[wildcards.stem].to_json(),
    shell:
        "run_script score_shard --shard {params.shard:q} --run_code {resources.run_code}"
        " --manifest {output.manifest:q} --log {log:q}"
