for study in JOBS.names:

    rule:
        name:
            study
        input:
            stage_targets(study, "report"),

    # `generate` is the default study's stage, and `smoke_generate` the smoke study's.
    for stage in (*STAGES, "site"):
        for target in [f"{study}_{stage}"] + [stage] * (study == JOBS.default_study):

            rule:
                name:
                    target
                input:
                    stage_targets(study, stage),

    # `latex` is the parts of a paper, and `pdf` those and the report.
    for stage in ("latex", "pdf"):
        for target in [f"{study}_{stage}"] + [stage] * (study == JOBS.default_study):

            rule:
                name:
                    target
                input:
                    paper_files(study, report=stage == "pdf"),
