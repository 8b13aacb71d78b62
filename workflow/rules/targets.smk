for study in JOBS.names:

    rule:
        name:
            study
        input:
            stage_targets(study, "report"),

    # `generate` is the default study's stage, and `smoke_generate` the smoke study's.
    for stage in TARGETS:
        for target in [f"{study}_{stage}"] + [stage] * (study == JOBS.default_study):

            rule:
                name:
                    target
                input:
                    (paper_files if stage in PAPER_TARGETS else stage_targets)(study, stage),
