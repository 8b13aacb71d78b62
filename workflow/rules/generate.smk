rule generate_shard:
    """Load a model once and generate the samples of a shard that the store lacks. A long one is several jobs."""
    input:
        prompts=lambda wildcards: f"<store>/manifests/prompts/{JOBS.shards[wildcards.stem].prompts.stem}.json",
        # This opens the study, which settles its split.
        canary=INPUTS.canary_verdict,
        pieces=INPUTS.pieces_before,
    output:
        manifest="<store>/manifests/generate/{stem}.json",
    # Beside it the job writes {stem}.benchmark.tsv itself: Snakemake could not measure a fork.
    log:
        "<logs>/generate/{stem}.log",
    # The longest jobs go first, so that the short ones fill the cores at the end.
    priority: 1
    conda:
        environment
    threads: NODES.threads
    resources:
        mem_mb=NODES.memory_mb,
        runtime=NODES.minutes,
    params:
        shard=lambda wildcards: shard_json(JOBS.shards[wildcards.stem]),
        piece=piece_of_shard,
        batch_size=changes_no_result(JOBS.config.batch_size),
        cache_mb=changes_no_result(JOBS.config.cache_mb),
    shell:
        "run_job generate_shard --shard {params.shard:q} --piece {params.piece:q}"
        " --batch_size {params.batch_size} --cache_mb {params.cache_mb}"
        " --manifest {output.manifest:q} --log {log:q} --benchmark"


NODES.place(rules.generate_shard)


rule time_cells:
    """Time one model's cells in turn, with the device and the machine's cores to itself."""
    input:
        samples=lambda wildcards: expand(
            "<store>/manifests/generate/{stem}.json", stem=JOBS.timings[wildcards.stem].shards
        ),
    output:
        manifest="<store>/manifests/time/{stem}.json",
    log:
        "<logs>/time/{stem}.log",
    conda:
        environment
    threads: NODES.cores
    resources:
        **NODES.timing_resources(),
    params:
        job=lambda wildcards: JOBS.timings[wildcards.stem].to_json(),
    shell:
        "run_job time_cells --job {params.job:q} --manifest {output.manifest:q} --log {log:q}"
