"""The files that a rule reads, where they depend on the study. A rule's `input` calls the methods of `Inputs`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, cast

from snakemake.exceptions import WorkflowError
from snakemake.iocontainers import Wildcards
from snakemake.rules import Rule

from care_eval.deferred import Deferred, Function, deferred_imports
from care_eval.errors import UserError
from care_eval.planning.products import PRODUCTS, find_product, tables_of_tests
from care_eval.planning.record import StudyRecord
from care_eval.plugins.imports import code_behind
from care_eval.runner.run import Run, has_only_tables
from care_eval.stages.listings import has_work
from care_eval.stages.record import has_cells_of
from care_eval.store.samples import is_generated
from care_eval.study.config import PAPER_TARGETS
from care_eval.study.declarations.product import BY_DOCUMENT, Product
from care_eval.study.exhibits import NUMBERS, REPORT, Paper
from care_eval.study.keys import digest
from care_eval.study.layout import PACKAGE, SUBMISSIONS
from care_eval.study.shards import ScoreShard

with deferred_imports():
    from care_eval.metrics.by_document import error_by_document
    from care_eval.protocols.prefix.scorer import TextScorer
    from care_eval.site.build import study_site
    from care_eval.stages.report.draw import draw_figure
    from care_eval.stages.report.summarize import summarize
    from care_eval.stages.report.tabulate import derive_table
    from care_eval.verify.submissions.entries import Receipts

#: The figures that write their numbers, by the name of that file.
DATA_FILES = {product.data_file: product for product in PRODUCTS if product.data_file}
_TABLE_RULES = ("cells", "table")


class Inputs:
    def __init__(self, run: Run) -> None:
        self._run, self._workflow, self._jobs, self._layout = run, run.workflow, run.jobs, run.layout
        #: By key, what each tuned study has to choose. Its plan will have forgotten that once the choice is made.
        self.choices = {plan.choosing.key: plan.choosing for plan in self._jobs.plans.values() if plan.choosing}
        #: By the same key, the scores of its trials and all behind them: Snakemake misses no file behind a present one.
        self.trials = {key: self._jobs.targets_up_to(each.record.name, "score") for key, each in self.choices.items()}
        self._code_read: dict[Any, Any] = {}

    def study(self, wildcards: Wildcards) -> StudyRecord:
        """The paths under an `outputs` folder have no wildcard for the study."""
        return self._run.plan(wildcards.get("study", self._jobs.default_study)).record

    def target(self, study: str, target: str) -> Callable[[Wildcards], list[str]]:
        return lambda wildcards: self._target_files(study, target)

    def whole_study(self, wildcards: Wildcards) -> list[str]:
        return self._target_files(self.study(wildcards).name, "report")

    def _target_files(self, study: str, target: str) -> list[str]:
        self._run.plan(study)
        if target in PAPER_TARGETS:
            paper = self._jobs.config.studies[study].paper
            parts = [NUMBERS, *(f"{name}.tex" for name in paper.tables), *(f"{name}.pdf" for name in paper.figures)]
            if target == "pdf":
                parts.append(REPORT)
            return [str(self._layout.paper(study, part)) for part in parts]
        # A site follows the report, as the archive does, and needs no archive.
        if target == "site":
            return [*self._target_files(study, "report"), str(self._layout.site(study))]
        given_up = set(self._jobs.targets(study, "prepare")) if self._run.is_salvage else set()
        return [file for file in self._jobs.targets_up_to(study, target) if file not in given_up]

    def pieces_before(self, wildcards: Wildcards) -> list[str]:
        """The jobs of a split shard that this one waits for. None is queued for a shard whose cells are stored."""
        job = self._jobs.shards[wildcards.stem]
        # On a node they have ended, and must not be taken for due again.
        if job.piece is None or not self._workflow.is_main_process:
            return []
        # A join generates nothing, so a damaged file must count as a missing one.
        is_stored = job.finishes_cells and all(is_generated(self._layout.store, cell) for cell in job.work)
        if is_stored and not job.likelihood_draws:
            return []
        return [self._jobs.manifest("generate", stem) for stem in job.piece.after]

    def canary_verdict(self, wildcards: Wildcards) -> list[str]:
        """On a cluster, a job that has work to do waits for it."""
        run, job = self._run, self._run.nodes.job(wildcards.stem)
        studies = self._jobs.studies_with(job.stem)
        study = next((name for name in studies if name in run.open_studies), studies[0])
        run.open(study)
        submits = run.nodes.submits(run.nodes.placement(job))
        if study not in run.open_studies or not submits or run.is_salvage or not has_work(self._jobs, job):
            return []
        reports = self.canary_reports(study)
        return [self._jobs.manifest("canary_verdict", f"{study}-{digest(reports)}")] if reports else []

    def canary_reports(self, study: str) -> list[str]:
        return [self._jobs.manifest("canary", job.stem) for job in self._run.nodes.canaries(study).values() if job.due]

    def canary_needs(self, wildcards: Wildcards) -> list[str]:
        """The prompts and the scorers of the jobs that it stands for."""
        jobs = [demand.job for demand in self._run.nodes.canary(wildcards).due.values()]
        scorers = [file for job in jobs if isinstance(job, ScoreShard) for file in self._jobs.scorers(job)]
        return [self._jobs.manifest("prompts", job.prompts.stem) for job in jobs] + scorers

    def record(self, wildcards: Wildcards) -> str:
        study = self.study(wildcards)
        return str(self._layout.record(study.name, study.key))

    def scores_if_replacing(self, wildcards: Wildcards) -> list[str]:
        """The results of another grid stay the folder's until this one is scored, and so outlast a run that fails."""
        study = self.study(wildcards)
        replaces = self._layout.table(study.name, "cells").exists() and not has_cells_of(self._layout, study)
        return self._jobs.targets(study.name, "score") if replaces else []

    def of_table(self, wildcards: Wildcards) -> dict[str, Any]:
        """A clone has its studies' tables without their scores. Asked for one table or figure, it starts from those."""
        if self._can_keep(wildcards) and not self._targets_need_scores(self.study(wildcards).name):
            return {}
        return {"record": self.record(wildcards), "sources": self._sources_of_table(wildcards)}

    def _sources_of_table(self, wildcards: Wildcards) -> list[str]:
        study, table = self.study(wildcards), find_product("table", wildcards.get("name", "cells"))
        modules = [_module_of(derive_table), *table.modules]
        if table.name == BY_DOCUMENT:
            modules += [_module_of(TextScorer), _module_of(error_by_document)]
        code = self._code_edited_since(self._layout.table(study.name, table.name), modules)
        if table.name == "cells":
            return self._jobs.targets(study.name, "score") + code
        timings = self._jobs.timed(study.name) if "timings" in table.inputs else []
        return self._data_behind(study, table) + timings + code

    def figure_data(self, wildcards: Wildcards) -> list[str]:
        return self._data_behind(self.study(wildcards), _figure_of(wildcards))

    def figure_code(self, wildcards: Wildcards) -> list[str]:
        study, figure = self.study(wildcards).name, _figure_of(wildcards)
        if file := wildcards.get("file"):
            output = self._layout.figure_data(study, file)
        else:
            output = self._layout.figure(study, figure.name)
        return self._code_edited_since(output, [_module_of(draw_figure), *figure.modules])

    def summary_data(self, wildcards: Wildcards) -> list[str]:
        return self._tables(self.study(wildcards), ["conclusions", BY_DOCUMENT])

    def summary_code(self, wildcards: Wildcards) -> list[str]:
        modules = [module for product in PRODUCTS if product.summarize for module in product.modules]
        summary = self._layout.summary(self.study(wildcards).name)
        return self._code_edited_since(summary, [_module_of(summarize), *modules])

    def site_code(self, wildcards: Wildcards) -> list[str]:
        files = {*(PACKAGE / "site/page").rglob("*.*"), *code_behind(_module_of(study_site), read=self._code_read)}
        return sorted(map(str, files))

    def _data_behind(self, study: StudyRecord, product: Product) -> list[str]:
        """The tables that a table or a figure is made from, and the scores if it reads the samples behind those."""
        for kind, name, lack in study.skipped:
            if (kind, name) == (product.kind, product.name):
                raise WorkflowError(f"In the study {study.name}, the {kind} {name} needs {lack}.")
        tables = [*product.tables, BY_DOCUMENT] if product.tests_by_document else product.tables
        return self._tables(study, tables) + self._scores_for(study, product)

    def _tables(self, study: StudyRecord, names: Iterable[str]) -> list[str]:
        """The cells table, and those of `names` that the study has."""
        return [str(self._layout.table(study.name, name)) for name in study.tables if name in ("cells", *names)]

    def _scores_for(self, study: StudyRecord, product: Product) -> list[str]:
        return self._jobs.targets(study.name, "score") if product.reads_samples else []

    def _code_edited_since(self, output: Path, modules: list[str]) -> list[str]:
        """As inputs, these files make `output` stale. The rest of its code would only slow Snakemake down."""
        if not output.exists() or _last_edit() <= (written := output.stat().st_mtime):
            return []
        return [str(file) for file in code_behind(*modules, read=self._code_read) if file.stat().st_mtime > written]

    def paper(self, wildcards: Wildcards) -> Paper:
        return self._jobs.config.studies[self.study(wildcards).name].paper

    def exhibit_data(self, kind: str, wildcards: Wildcards) -> list[str]:
        """What a table or a figure of the paper is made from."""
        study, paper = self.study(wildcards), self.paper(wildcards)
        exhibit = paper.tables.get(wildcards.name) if kind == "table" else paper.figures.get(wildcards.name)
        if exhibit is None:
            raise WorkflowError(f"The study {study.name} has no {kind} {wildcards.name} under `paper`.")
        try:
            product = find_product(kind, exhibit.of)
        except UserError as error:
            raise WorkflowError(str(error)) from None
        tables = [BY_DOCUMENT] if product.tests_by_document else []
        if kind == "table":
            return self._tables(study, [product.name, *tables])
        if exhibit.cost == "seconds":
            tables.append("seconds")
        return self._tables(study, [*product.tables, *tables]) + self._scores_for(study, product)

    def tables_of_tests(self, wildcards: Wildcards) -> list[str]:
        study = self.study(wildcards)
        return self._tables(study, [*tables_of_tests(study.tables), BY_DOCUMENT])

    def report_data(self, wildcards: Wildcards) -> list[str]:
        """The report draws its figures itself, with the author's names, so it needs only what they are drawn from."""
        study = self.study(wildcards)
        files, graph = self._tables(study, study.tables), self._layout.rule_graph(study.name)
        # A clone keeps the graph of the run that made its tables.
        if "workflow" in study.figures and not (graph.exists() and has_only_tables(self._jobs, study.name)):
            files.append(str(graph))
        return files

    def _can_keep(self, wildcards: Wildcards) -> bool:
        """Whether this table could be made again only from scores that the store lacks, and need not be."""
        study, name = self.study(wildcards).name, wildcards.get("name", "cells")
        table = self._layout.table(study, name)
        is_forced = str(table) in self._workflow.dag.forcefiles or self._workflow.dag_settings.forceall
        needs_scores = name == "cells" or find_product("table", name).reads_samples
        return needs_scores and table.exists() and not is_forced and has_only_tables(self._jobs, study)

    def _targets_need_scores(self, study: str) -> bool:
        """Whether the run's targets lead to this study's scores by any way but through a table that can be kept."""
        dag, scores = self._workflow.dag, set(self._jobs.targets(study, "score"))
        files = {*dag.targetfiles, *(file for rule in dag.targetrules for file in self._inputs_of(rule, {}))}
        seen: set[str] = set()
        while files and not files & scores:
            seen |= files
            behind = set()
            for rule, values in filter(None, map(self._job_that_makes, files)):
                if not (rule.name in _TABLE_RULES and self._can_keep(Wildcards(fromdict=values))):
                    behind.update(self._inputs_of(rule, values))
            files = behind - seen
        return bool(files)

    def rule_graph(self, wildcards: Wildcards) -> str:
        """The study's DAG, from its archive back to the downloads, as jobs per rule and edges between rules."""
        jobs, edges = set(), set[tuple[str | None, str]]()

        @cache
        def rule_behind(file: str) -> str | None:
            # The figure must not depend on when it is drawn. So it leaves out the canary, which runs once, and what
            # the record waits for, which depends on what the folder held before.
            if (job := self._job_that_makes(file)) is None or job[0].name.startswith("canary_"):
                return None
            rule, values = job
            # How a shard is split depends on the config's `resources`, which change no result.
            if rule.name == "generate_shard" and not self._jobs.shards[values["stem"]].finishes_cells:
                return None
            jobs.add((rule.name, *sorted(values.items())))
            if rule.name != "record":
                sources = {rule_behind(source) for source in self._inputs_of(rule, values)} - {None, rule.name}
                edges.update((source, rule.name) for source in sources)
            return str(rule.name)

        rule_behind(str(self._layout.archive(self.study(wildcards).name)))
        return json.dumps({"jobs": Counter(job[0] for job in jobs), "edges": sorted(edges)}, sort_keys=True)

    def _job_that_makes(self, file: str) -> tuple[Rule, dict[str, str]] | None:
        """Its rule and its wildcards."""
        return next(((rule, rule.get_wildcards(file)) for rule in self._workflow.rules if rule.is_producer(file)), None)

    def _inputs_of(self, rule: Rule, values: dict[str, str]) -> list[str]:
        """For a table, they are those that it has when it is not kept."""
        if rule.name in _TABLE_RULES:
            wildcards = Wildcards(fromdict=values)
            return [self.record(wildcards), *self._sources_of_table(wildcards)]
        return [str(file) for file in rule.expand_input(values)[0]]


def submissions_state(wildcards: Wildcards) -> str:
    """It changes with any submission or receipt. Those are no inputs, since anyone may have named them."""
    folders = (SUBMISSIONS, Receipts().folder) if SUBMISSIONS.is_dir() else ()
    return digest(sorted((str(file), file.lstat().st_mtime_ns) for folder in folders for file in folder.rglob("*")))


def _figure_of(wildcards: Wildcards) -> Product:
    if file := wildcards.get("file"):
        return DATA_FILES[file]
    return find_product("figure", wildcards.get("name", "workflow"))


def _module_of(deferred: Function) -> str:
    return cast(Deferred, deferred).module


@cache
def _last_edit() -> float:
    return max(file.stat().st_mtime for file in PACKAGE.rglob("*.*") if file.suffix != ".pyc" and file.is_file())
