rule chosen_table:
    """Cut a table as the author has chosen it."""
    input:
        record=INPUTS.record,
        data=lambda wildcards: INPUTS.exhibit_data("table", wildcards),
    output:
        tex=update("<results>/paper/{name}.tex"),
        caption=update("<results>/paper/{name}.caption.tex"),
    log:
        "<study_logs>/paper-table-{name}.log",
    wildcard_constraints:
        name=any_of(name for study in JOBS.config.studies.values() for name in study.paper.tables),
    localrule: True
    conda:
        environment
    params:
        paper=lambda wildcards: paper_choices(wildcards, "tables"),
    shell:
        "run_job chosen_table --record {input.record:q} --paper {params.paper:q} --file {wildcards.name}.tex --log {log:q}"


rule chosen_figure:
    """Draw a figure as the author has chosen it."""
    input:
        record=INPUTS.record,
        data=lambda wildcards: INPUTS.exhibit_data("figure", wildcards),
    output:
        pdf=update("<results>/paper/{name}.pdf"),
        caption=update("<results>/paper/{name}.caption.tex"),
    log:
        "<study_logs>/paper-figure-{name}.log",
    wildcard_constraints:
        name=any_of(name for study in JOBS.config.studies.values() for name in study.paper.figures),
    localrule: True
    conda:
        environment
    params:
        paper=lambda wildcards: paper_choices(wildcards, "figures"),
    shell:
        "run_job chosen_figure --record {input.record:q} --paper {params.paper:q} --file {wildcards.name}.pdf --log {log:q}"


rule text_parts:
    """Write the numbers, the methods paragraph and the references."""
    input:
        record=INPUTS.record,
        tables=INPUTS.tables_of_tests,
    output:
        numbers=update("<results>/paper/numbers.tex"),
        methods=update("<results>/paper/methods.tex"),
        references=update("<results>/paper/references.bib"),
    log:
        "<study_logs>/paper-text.log",
    localrule: True
    conda:
        environment
    params:
        paper=lambda wildcards: INPUTS.paper(wildcards).model_dump_json(include={"names"}),
    shell:
        "run_job text_parts --record {input.record:q} --paper {params.paper:q} --file numbers.tex --log {log:q}"


rule typeset:
    """Set the study's methods, tables and figures as one PDF."""
    input:
        record=INPUTS.record,
        methods="<results>/paper/methods.tex",
        references="<results>/paper/references.bib",
        data=INPUTS.report_data,
    output:
        pdf=update("<results>/paper/report.pdf"),
    log:
        "<study_logs>/paper-report.log",
    localrule: True
    conda:
        environment
    params:
        paper=lambda wildcards: INPUTS.paper(wildcards).model_dump_json(),
    shell:
        "run_job typeset --record {input.record:q} --paper {params.paper:q} --file report.pdf --log {log:q}"
