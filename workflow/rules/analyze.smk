rule record:
    """Record the study under a hash of its cells, so that any change to it rebuilds its tables."""
    output:
        record=LAYOUT.record(STUDY, "{key}"),
    log:
        LAYOUT.study_logs(STUDY) / "record-{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        study=lambda wildcards: plan(wildcards).record.to_json(),
    shell:
        "run_script record --study {params.study:q} --log {log:q}"


rule cells:
    """Join the scores of a study's cells into one table."""
    input:
        record=record_file,
        scores=lambda wildcards: JOBS.targets(plan(wildcards).record.name, "score"),
        code=lambda wildcards: source("stages.report.tabulate", *find_product("table", "cells").modules),
    output:
        parquet=LAYOUT.table(STUDY, "cells"),
        tex=LAYOUT.table(STUDY, "cells", "tex"),
        markdown=report(str(LAYOUT.table(STUDY, "cells", "md")), caption="../report/caption.rst", category="Tables"),
    log:
        LAYOUT.study_logs(STUDY) / "cells.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        caption=caption("table", "cells"),
    shell:
        "run_script cells --record {input.record:q} --log {log:q}"


rule table:
    """Compute one table from the cells table."""
    input:
        record=record_file,
        cells=supported_cells("table"),
        tables=tables_behind("table"),
        code=lambda wildcards: source("stages.report.tabulate", *find_product("table", wildcards.name).modules),
    output:
        parquet=LAYOUT.table(STUDY, "{name}"),
        tex=LAYOUT.table(STUDY, "{name}", "tex"),
        markdown=report(str(LAYOUT.table(STUDY, "{name}", "md")), caption="../report/caption.rst", category="Tables"),
    log:
        LAYOUT.study_logs(STUDY) / "table-{name}.log",
    wildcard_constraints:
        name=product_names("table", leave_out=["cells"]),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        caption=lambda wildcards: caption("table", wildcards.name),
    shell:
        "run_script table --record {input.record:q} --name {wildcards.name} --log {log:q}"
