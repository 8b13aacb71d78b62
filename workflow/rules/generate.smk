rule generate_shard:
    """Load a model once and generate the cells of a shard that the store lacks."""
    input:
        prompts=lambda wildcards: JOBS.manifest("prompts", JOBS.shards[wildcards.stem].prompts.stem),
        canary=canary_verdict,
    output:
        manifest=JOBS.manifest("generate", "{stem}"),
    log:
        LAYOUT.logs / "generate/{stem}.log",
    benchmark:
        LAYOUT.logs / "generate/{stem}.benchmark.tsv"
    conda:
        ENVIRONMENT
    threads: job_threads
    resources:
        **{name: by_size(name) for name in PLACING},
        mem_mb=job_memory,
        runtime=job_minutes,
        # Not params: they change no result, so changing them must rerun nothing.
        batch_size=str(JOBS.config.batch_size or "auto"),
        cache_size="auto" if JOBS.config.cache_mb is None else str(JOBS.config.cache_mb),
    params:
        shard=lambda wildcards: JOBS.shards[wildcards.stem].to_json(),
    shell:
        "run_script generate_shard --shard {params.shard:q}"
        " --batch_size {resources.batch_size} --cache_mb {resources.cache_size}"
        " --manifest {output.manifest:q} --log {log:q}"
