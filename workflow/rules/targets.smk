# `smoke` builds that study, and `smoke_generate` one of its stages.
for study in JOBS.names:

    rule:
        name:
            study
        input:
            INPUTS.target(study, "report"),

    for stage in TARGETS:

        rule:
            name:
                f"{study}_{stage}"
            input:
                INPUTS.target(study, stage),


# `generate` alone is a stage of the default study.
for stage in TARGETS:

    rule:
        name:
            stage
        input:
            INPUTS.target(JOBS.default_study, stage),
