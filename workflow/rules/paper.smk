rule chosen_table:
    """Cut a table as the author has chosen it."""
    input:
        record=record_file,
        tables=behind_exhibit("table"),
    output:
        tex=update("<results>/paper/{name}.tex"),
        caption=update("<results>/paper/{name}.caption.tex"),
    log:
        "<study_logs>/paper-table-{name}.log",
    wildcard_constraints:
        name=exhibit_names("table"),
    localrule: True
    conda:
        environment
    params:
        paper=choice_of("table"),
    shell:
        "run_script paper_exhibit --record {input.record:q} --paper {params.paper:q} --file {wildcards.name}.tex --log {log:q}"


rule chosen_figure:
    """Draw a figure as the author has chosen it."""
    input:
        record=record_file,
        tables=behind_exhibit("figure"),
    output:
        pdf=update("<results>/paper/{name}.pdf"),
        caption=update("<results>/paper/{name}.caption.tex"),
    log:
        "<study_logs>/paper-figure-{name}.log",
    wildcard_constraints:
        name=exhibit_names("figure"),
    localrule: True
    conda:
        environment
    params:
        paper=choice_of("figure"),
    shell:
        "run_script paper_exhibit --record {input.record:q} --paper {params.paper:q} --file {wildcards.name}.pdf --log {log:q}"


rule text_parts:
    """Write the numbers, the methods paragraph and the references."""
    input:
        record=record_file,
        tables=behind_text,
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
        paper=lambda wildcards: paper_of(wildcards).model_dump_json(include={"names"}),
    shell:
        "run_script paper_text --record {input.record:q} --paper {params.paper:q} --log {log:q}"


rule typeset:
    """Set the study's methods, tables and figures as one PDF."""
    input:
        record=record_file,
        methods="<results>/paper/methods.tex",
        references="<results>/paper/references.bib",
        parts=behind_report,
    output:
        pdf=update("<results>/paper/report.pdf"),
    log:
        "<study_logs>/paper-report.log",
    localrule: True
    conda:
        environment
    params:
        paper=lambda wildcards: paper_of(wildcards).model_dump_json(),
    shell:
        "run_script paper_report --record {input.record:q} --paper {params.paper:q} --log {log:q}"
