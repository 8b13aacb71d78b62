rule fetch_model:
    """Download a model on the submitting host, since compute nodes are often offline."""
    output:
        manifest="<store>/manifests/fetch/{role}/{stem}.json",
    log:
        "<logs>/fetch/{role}/{stem}.log",
    priority: 3
    localrule: True
    conda:
        environment
    params:
        model=lambda wildcards: JOBS.models[wildcards.stem].to_json(),
    shell:
        "run_job fetch_model --model {params.model:q} --role {wildcards.role}"
        " --manifest {output.manifest:q} --log {log:q}"


rule prompts:
    """Cut one seed's documents into prefixes and references, downloading the corpus if need be."""
    input:
        model=lambda wildcards: JOBS.fetched(generator=JOBS.prompt_sets[wildcards.stem].model),
    output:
        manifest="<store>/manifests/prompts/{stem}.json",
    log:
        "<logs>/prompts/{stem}.log",
    priority: 2
    localrule: True
    conda:
        environment
    params:
        prompts=lambda wildcards: JOBS.prompt_sets[wildcards.stem].to_json(),
    shell:
        "run_job prompts --prompts {params.prompts:q} --manifest {output.manifest:q} --log {log:q}"
