"""Where the modules and names of earlier releases are now. They still import, through the finder at the end."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

#: From a MODULE that is gone, or a MODULE:NAME under the module's present name, to the module that has it now.
MOVED = {
    "analysis.agreement": "verify.agreement",
    "analysis.boards": "site.boards",
    "analysis.checklist": "protocols.prefix.checklist",
    "analysis.comparison:DEFAULT_GAPS": "retired",
    "analysis.downstream": "protocols.answers.tables",
    "analysis.entries": "site.entries",
    "analysis.equalizer": "site.equalizer",
    "analysis.frontier_curves": "protocols.frontiers.curves",
    "analysis.frontiers": "protocols.frontiers.tables",
    "analysis.grid_anova:ANOVA_METRICS": "retired",
    "analysis.groups:HIGHER_IS_BETTER": "retired",
    "analysis.groups:TEXT_METRICS": "retired",
    "analysis.leaderboard": "protocols.prefix.leaderboard",
    "analysis.parallelbench": "protocols.parallelbench.tables",
    "analysis.pbx": "protocols.parallelbench.pbx",
    "analysis.reproduction": "protocols.prefix.reproduction",
    "analysis.summaries": "protocols.prefix.summaries",
    "analysis.twins": "protocols.prefix.twins",
    "cli.config_file": "study.config_file",
    "cli.launch": "stages.workflow.launch",
    "cli.model_config": "api.model_config",
    "cli.pb": "cli.parallelbench.main",
    "cli.pb_analyze_command": "cli.parallelbench.analyze_command",
    "cli.pb_eval_command": "cli.parallelbench.eval_command",
    "cli.run_command:mention_ignored_scorers": "api.running",
    "cli.run_command:scorer_choices": "api.running",
    "cli.watch": "stages.workflow.watch",
    "decoding.adaptive": "strategies.adaptive",
    "decoding.parallelbench": "protocols.parallelbench.methods",
    "decoding.remdm": "strategies.remdm",
    "decoding.reranking": "strategies.reranking",
    "decoding.revision": "strategies.revision",
    "decoding.sampling:draw_tokens": "retired",
    "decoding.strategies": "strategies.building",
    "metrics.frontier": "protocols.frontiers.points",
    "metrics.grammar": "protocols.parallelbench.grammar",
    "metrics.overlap": "protocols.parallelbench.overlap",
    "models.checkpoint": "models.loading.checkpoint",
    "models.configs": "models.loading.configs",
    "models.diagnosis": "models.loading.diagnosis",
    "models.downloads": "models.loading.downloads",
    "models.families": "models.loading.families",
    "models.loading.pretrained:context_length": "models.loading.configs",
    "models.pretrained": "models.loading.pretrained",
    "models.self_check": "models.loading.self_check",
    "models.stock_configs": "models.loading.stock_configs",
    "models.vocabulary": "models.loading.vocabulary",
    "protocols.answers.code.humaneval:SHOTS": "retired",
    "protocols.answers.gsm8k:SHOTS": "protocols.answers.tasks",
    "protocols.answers.hellaswag:SHOTS": "retired",
    "protocols.answers.hellaswag:mark_likelihoods": "protocols.answers.marks",
    "protocols.answers.questions:Downstream": "retired",
    "protocols.answers.questions:Executor": "study.declarations.task",
    "protocols.answers.questions:downstream": "retired",
    "protocols.answers.tables:gsm8k_table": "retired",
    "protocols.answers.tables:hellaswag_table": "retired",
    "protocols.answers.tables:humaneval_table": "retired",
    "protocols.parallelbench.methods:METHODS": "retired",
    "report.columns:SHOWN": "retired",
    "report.columns:Shown": "study.declarations.product",
    "report.figures.diversity": "protocols.prefix.figures.diversity",
    "report.figures.effect_sizes": "protocols.prefix.figures.effect_sizes",
    "report.figures.frontier": "protocols.frontiers.figure",
    "report.figures.frontier_overlay": "protocols.prefix.figures.frontier_overlay",
    "report.figures.gap_heatmap": "protocols.prefix.figures.gap_heatmap",
    "report.figures.interaction": "protocols.prefix.figures.interaction",
    "report.figures.mauve_vs_nfe": "protocols.prefix.figures.mauve_vs_nfe",
    "report.figures.pareto": "protocols.prefix.figures.pareto",
    "report.figures.replacement_rate": "protocols.prefix.figures.replacement_rate",
    "report.figures.speed_quality": "protocols.parallelbench.speed_quality",
    "report.figures.strategy_profiles": "protocols.prefix.figures.strategy_profiles",
    "report.figures.token_stability": "protocols.prefix.figures.token_stability",
    "report.figures.truth_distance": "protocols.prefix.figures.truth_distance",
    "report.figures.workflow:save": "retired",
    "report.pages:save_pdf": "retired",
    "report.parallelbench_files": "protocols.parallelbench.files",
    "report.site": "site",
    "report.site.commands": "site.commands",
    "report.site.content": "site.content",
    "report.site.folder": "site.folder",
    "report.site.gallery": "site.gallery",
    "report.site.sources": "site.sources",
    "report.style:LABELS": "retired",
    "stages.archive": "verify.archive",
    "stages.budgets": "stages.generate.budgets",
    "stages.bundle": "verify.bundle",
    "stages.cell_scores": "stages.score.cell_scores",
    "stages.choices": "protocols.answers.choices",
    "stages.claims": "verify.claims",
    "stages.context_notes": "protocols.prefix.context_notes",
    "stages.draw": "stages.report.draw",
    "stages.estimate": "stages.generate.estimate",
    "stages.fetch": "stages.prepare.fetch",
    "stages.findings": "verify.findings",
    "stages.frontier_imports": "protocols.frontiers.imports",
    "stages.generate:generate_shard": "stages.generate.shard",
    "stages.html_report": "stages.report.html_report",
    "stages.marks": "protocols.answers.marks",
    "stages.methods": "strategies.methods",
    "stages.parallelbench_marks": "protocols.parallelbench.marks",
    "stages.preflight": "stages.prepare.preflight",
    "stages.prepare:prepare_prompts": "stages.prepare.prompts",
    "stages.questions": "protocols.answers.asking",
    "stages.report.inputs:write_figure_data": "stages.report.draw",
    "stages.rereading": "verify.rereading",
    "stages.rerun": "verify.rerun",
    "stages.rerun_sources": "verify.rerun_sources",
    "stages.residence": "stages.generate.residence",
    "stages.sample_pairs": "verify.sample_pairs",
    "stages.score:generated_for": "stages.listings",
    "stages.score:score_in_own_process": "stages.score.shard",
    "stages.score:score_shard": "stages.score.shard",
    "stages.score_files": "stages.score.score_files",
    "stages.scored_shards": "stages.score.scored_shards",
    "stages.scorers": "retired",
    "stages.shard_run": "stages.generate.shard_run",
    "stages.site": "site.build",
    "stages.site_samples": "site.samples",
    "stages.site_sources": "site.reading",
    "stages.summarize": "stages.report.summarize",
    "stages.tabulate": "stages.report.tabulate",
    "stages.traces": "stages.report.inputs",
    "stages.verify": "verify.archive_checks",
    "stages.verify_scores": "verify.score_checks",
    "stages.verify_submission": "verify.submission_checks",
    "stages.workflow.launch:launch": "cli.ending",
    "strategies.building:ORDERS": "retired",
    "strategies.building:RULES": "retired",
    "study.catalogue": "study.strategies",
    "study.demand": "study.planning.demand",
    "study.grids": "study.planning.grids",
    "study.jobs": "study.planning.jobs",
    "study.parallelbench": "protocols.parallelbench.names",
    "study.plan": "study.planning.plan",
    "study.planning.products:FIGURE_DATA": "retired",
    "study.planning.products:FIGURE_TABLES": "retired",
    "study.planning.products:TABLE_MODULES": "retired",
    "study.planning.requirements:canvases": "protocols.prefix.requirements",
    "study.planning.requirements:frontier": "protocols.frontiers.products",
    "study.planning.requirements:known_truth": "protocols.prefix.requirements",
    "study.planning.requirements:no_order_noise": "protocols.prefix.requirements",
    "study.planning.requirements:parallelbench": "protocols.parallelbench.products",
    "study.planning.requirements:reported": "protocols.prefix.requirements",
    "study.planning.requirements:text_baseline": "protocols.prefix.requirements",
    "study.planning.requirements:text_factor": "protocols.prefix.requirements",
    "study.planning.requirements:twins": "protocols.prefix.requirements",
    "study.planning.requirements:two_fractions": "protocols.prefix.requirements",
    "study.planning.requirements:two_temperatures": "protocols.prefix.requirements",
    "study.plugins:ENTRY_POINTS": "study.plugins.classes",
    "study.plugins:PluginClass": "study.plugins.classes",
    "study.plugins:installed_modules": "study.plugins.classes",
    "study.plugins:plugin_classes": "study.plugins.classes",
    "study.products": "study.planning.products",
    "study.record": "study.planning.record",
    "study.requirements": "study.planning.requirements",
    "study.scoring": "study.planning.scoring",
    "study.sources": "study.planning.sources",
    "study.specs:ScoreShard": "study.shards",
    "study.specs:Scoring": "study.shards",
    "study.specs:Shard": "study.shards",
    "study.specs:default_buckets": "study.shards",
    "study.strategies:StrategyInfo": "retired",
    "study.strategy_plugins": "study.plugins.strategies",
    "study.tasks:TaskInfo": "retired",
    "submissions": "verify.submissions",
    "submissions.config": "verify.submissions.config",
    "submissions.contradictions": "verify.submissions.contradictions",
    "submissions.document": "verify.submissions.document",
    "submissions.entries": "verify.submissions.entries",
    "submissions.evidence": "verify.submissions.evidence",
    "submissions.names": "study.names",
    "submissions.receipts": "verify.submissions.receipts",
    "submissions.results": "verify.submissions.results",
    "tasks.gsm8k": "protocols.answers.gsm8k",
    "tasks.harness": "protocols.answers.harness",
    "tasks.hellaswag": "protocols.answers.hellaswag",
    "tasks.humaneval": "protocols.answers.code.humaneval",
    "tasks.parallelbench": "protocols.parallelbench",
    "tasks.parallelbench.items": "protocols.parallelbench.items",
    "tasks.parallelbench.making": "protocols.parallelbench.making",
    "tasks.parallelbench.scorers": "protocols.parallelbench.scorers",
    "tasks.questions": "protocols.answers.questions",
}
_PACKAGE = "care_eval."


def _moved_name(module: str, name: str) -> Any:
    if (home := MOVED.get(f"{module}:{name}")) is None:
        raise AttributeError(f"module '{_PACKAGE}{module}' has no attribute {name!r}")
    return getattr(import_module(_PACKAGE + home), name)


class _WithMovedNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_name, self.name.removeprefix(_PACKAGE))
        super().exec_module(module)


class _Alias(SourceFileLoader):
    """The old name gives the very module, so that patching one patches the other."""

    @property
    def _home(self) -> str:
        return _PACKAGE + MOVED[self.name.removeprefix(_PACKAGE)]

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(self._home)

    def get_code(self, fullname: str) -> CodeType:
        """For `python -m`."""
        return compile(f"import runpy; runpy.run_module({self._home!r}, run_name='__main__')", fullname, "exec")


class Finder:
    _LEFT = frozenset(old.partition(":")[0] for old in MOVED)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(_PACKAGE) or (inside := name.removeprefix(_PACKAGE)) not in self._LEFT:
            return None
        if inside in MOVED:
            return ModuleSpec(name, _Alias(name, __file__))
        if (spec := PathFinder.find_spec(name, path)) is not None:
            spec.loader = _WithMovedNames(name, str(spec.origin))
        return spec
