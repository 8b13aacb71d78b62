rule figure:
    """Draw one figure from the study's tables."""
    input:
        record=INPUTS.record,
        data=INPUTS.figure_data,
        code=INPUTS.figure_code,
    output:
        pdf=report(update("<figures>/{name}.pdf"), caption="../report/caption.rst", category="Figures"),
        caption=update("<figures>/{name}.caption.tex"),
    log:
        "<study_logs>/figure-{name}.log",
    wildcard_constraints:
        name=any_of(each.name for each in PRODUCTS if each.kind == "figure" and each.name != "workflow"),
    localrule: True
    conda:
        environment
    params:
        caption=lambda wildcards: caption("figure", wildcards.name),
    shell:
        "run_job figure --record {input.record:q} --name {wildcards.name} --log {log:q}"


rule figure_data:
    """Write the numbers behind a figure of traces."""
    input:
        record=INPUTS.record,
        data=INPUTS.figure_data,
        code=INPUTS.figure_code,
    output:
        data=update("<results>/tables/{file}"),
    log:
        "<study_logs>/{file}.log",
    wildcard_constraints:
        file=any_of(DATA_FILES),
    localrule: True
    conda:
        environment
    shell:
        "run_job figure_data --record {input.record:q} --file {wildcards.file} --log {log:q}"


rule workflow_figure:
    """Draw the rules that the study runs."""
    input:
        record=INPUTS.record,
        code=INPUTS.figure_code,
    output:
        pdf=report(update("<figures>/workflow.pdf"), caption="../report/caption.rst", category="Figures"),
        caption=update("<figures>/workflow.caption.tex"),
        graph=update("<results>/provenance/rule_graph.json"),
    log:
        "<study_logs>/figure-workflow.log",
    localrule: True
    conda:
        environment
    params:
        graph=INPUTS.rule_graph,
        caption=caption("figure", "workflow"),
    shell:
        "run_job workflow_figure --record {input.record:q} --graph {params.graph:q} --log {log:q}"


rule summary:
    """Write the short result table that ends a run."""
    input:
        record=INPUTS.record,
        tables=INPUTS.summary_data,
        code=INPUTS.summary_code,
    output:
        text=update("<results>/summary.txt"),
    log:
        "<study_logs>/summary.log",
    localrule: True
    conda:
        environment
    shell:
        "run_job summary --record {input.record:q} --log {log:q}"
