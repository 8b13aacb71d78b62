# The inputs and params of the rules that make a paper's parts.

from care_eval.planning.products import tables_of_tests


def paper_of(wildcards):
    return JOBS.config.studies[plan(wildcards).record.name].paper


def exhibit_names(kind):
    names = (name for study in JOBS.config.studies.values() for name in getattr(study.paper, f"{kind}s"))
    return "|".join(map(re.escape, names)) or "(?!)"


def exhibit_of(wildcards, kind):
    if (exhibit := getattr(paper_of(wildcards), f"{kind}s").get(wildcards.name)) is None:
        raise WorkflowError(f"The study {plan(wildcards).record.name} has no {kind} {wildcards.name} under `paper`.")
    return exhibit


def choice_of(kind):
    """Only what this file depends on, so that another's change leaves it alone."""
    return lambda wildcards: paper_of(wildcards).model_dump_json(include={"names": True, f"{kind}s": {wildcards.name}})


def table_files(wildcards, names):
    record = plan(wildcards).record
    return [str(LAYOUT.table(record.name, name)) for name in record.tables if name in ("cells", *names)]


def behind_exhibit(kind):
    def tables(wildcards):
        try:
            product = find_product(kind, exhibit_of(wildcards, kind).of)
        except UserError as error:
            raise WorkflowError(str(error)) from None
        if kind == "figure" and product.reads_samples:
            WANTED_WHOLE.add(plan(wildcards).record.name)
        own = [product.name, *[BY_DOCUMENT] * product.needs_spreads] if kind == "table" else product.tables
        return table_files(wildcards, own)

    return tables


def behind_text(wildcards):
    return table_files(wildcards, tables_of_tests(plan(wildcards).record.tables))


def behind_report(wildcards):
    """It draws the figures itself, with the author's names. A clone has those of traces, and cannot draw them again."""
    record = plan(wildcards).record
    graph = LAYOUT.rule_graph(record.name)
    # Without the scores, the graph would be made anew with none of their jobs.
    is_wanted = "workflow" in record.figures and not (graph.exists() and stands_alone(JOBS, record.name))
    return table_files(wildcards, record.tables) + [str(graph)] * is_wanted


def paper_files(study, target):
    def files(wildcards):
        paper = JOBS.config.studies[settled(study).record.name].paper
        names = ["numbers.tex", *(f"{name}.tex" for name in paper.tables), *(f"{name}.pdf" for name in paper.figures)]
        return [str(LAYOUT.paper(study, name)) for name in names + ["report.pdf"] * (target == "pdf")]

    return files
