rule record:
    """Record the study under a hash of its cells, so that any change to it rebuilds its tables."""
    input:
        scores=INPUTS.scores_if_replacing,
    output:
        record="<results>/provenance/study-{key}.json",
    log:
        "<study_logs>/record-{key}.log",
    localrule: True
    conda:
        environment
    params:
        study=lambda wildcards: INPUTS.study(wildcards).to_json(),
    shell:
        "run_job record --study {params.study:q} --log {log:q}"


rule cells:
    """Join the scores of a study's cells into one table."""
    input:
        unpack(INPUTS.of_table),
    output:
        parquet=update("<results>/tables/cells.parquet"),
        tex=update("<results>/tables/cells.tex"),
        caption=update("<results>/tables/cells.caption.tex"),
        markdown=report(update("<results>/tables/cells.md"), caption="../report/caption.rst", category="Tables"),
    log:
        "<study_logs>/cells.log",
    localrule: True
    conda:
        environment
    params:
        caption=caption("table", "cells"),
    shell:
        "run_job cells --record {input.record:q} --log {log:q}"


rule table:
    """Compute one table from the cells table."""
    input:
        unpack(INPUTS.of_table),
    output:
        parquet=update("<results>/tables/{name}.parquet"),
        tex=update("<results>/tables/{name}.tex"),
        caption=update("<results>/tables/{name}.caption.tex"),
        markdown=report(update("<results>/tables/{name}.md"), caption="../report/caption.rst", category="Tables"),
    log:
        "<study_logs>/table-{name}.log",
    wildcard_constraints:
        name=any_of(each.name for each in PRODUCTS if each.kind == "table" and each.name != "cells"),
    localrule: True
    conda:
        environment
    params:
        caption=lambda wildcards: caption("table", wildcards.name),
    shell:
        "run_job table --record {input.record:q} --name {wildcards.name} --log {log:q}"
