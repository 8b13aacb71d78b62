"""Names of earlier releases that the package no longer needs, derived from what took their place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from care_eval.metrics import scorers
from care_eval.moved import MOVED
from care_eval.protocols.answers.questions import AnswerTask
from care_eval.protocols.answers.tables import downstream_table
from care_eval.protocols.parallelbench import marks
from care_eval.study.declarations import declared, resolve
from care_eval.study.declarations.metric import Metric, metrics_of
from care_eval.study.declarations.product import Product
from care_eval.study.declarations.strategy import Strategy
from care_eval.study.strategies import BEST_OF, STRATEGIES
from care_eval.study.tasks import TASKS

SHOWN = {each.name: each.shown for each in declared(Product) if each.shown}
_WAS = {new: old for old, new in MOVED.items() if old.startswith("analysis.") and ":" not in old}
_TABLES = {each.name: each.modules[-1] if each.make else "cells" for each in declared(Product) if each.kind == "table"}
TABLE_MODULES = {name: _WAS.get(module, module).removeprefix("analysis.") for name, module in _TABLES.items()}
humaneval_table, gsm8k_table, hellaswag_table = (
    partial(downstream_table, t) for t in ("humaneval", "gsm8k", "hellaswag")
)
FIGURE_TABLES = {each.name: each.tables[1] for each in declared(Product) if each.kind == "figure" and each.tables[1:]}
FIGURE_DATA = {each.name: each.data_file for each in declared(Product) if each.data_file}


def save_pdf(path: Path, draw: Callable[..., None], views: Any, row_inches: float = 3.0, caption: str = "") -> None:
    from care_eval.report.pages import RowPerSetting, write_pdf

    write_pdf(path, RowPerSetting(draw, lambda view: True, row_inches)(views), caption)


def save(path: Path, study: str, jobs: Mapping[str, int], edges: Sequence[Sequence[str]], caption: str) -> None:
    from care_eval.report.figures.workflow import graph_pages
    from care_eval.report.pages import write_pdf

    write_pdf(path, graph_pages(study, jobs, edges), caption)


TEXT_METRICS = tuple(metric.column for metric in metrics_of("texts") if metric.verdicts)
ANOVA_METRICS = tuple(metric.column for metric in metrics_of("texts") if metric.anova)
HIGHER_IS_BETTER = {metric.column: metric.higher for metric in declared(Metric) if metric.higher is not None}
DEFAULT_GAPS = {metric.column: metric.gap for metric in declared(Metric) if metric.gap}
LABELS = {metric.column: metric.label for metric in declared(Metric)}


StrategyInfo = partial(Strategy, "")
_BUILDERS = {name: resolve(each.build) for name, each in STRATEGIES.items() if name != BEST_OF}
METHODS = {name: build for name, build in _BUILDERS.items() if name.startswith("pb_")}
ORDERS = {name: build() for name, build in _BUILDERS.items() if not STRATEGIES[name].remasks and name not in METHODS}
RULES = {name: build for name, build in _BUILDERS.items() if STRATEGIES[name].remasks and isinstance(build, type)}


def draw_tokens(logits: Any, addresses: Any, temperature: float) -> Any:
    from care_eval.decoding.sampling import draw_from, tempered

    return draw_from(tempered(logits, temperature), addresses, greedy=temperature == 0)


@dataclass(frozen=True)
class TaskInfo:
    summary: str
    source: str
    revision: str | None
    files: str = ""
    last_rows: int | None = None
    joins_rows: bool = False
    kind: str = "prefix"
    split: str = "test"
    prompt_tokens: int = 0
    items: int | None = None
    has_shots: bool = False
    has_choices: bool = False
    runs_code: bool = False


#: Of HumanEval and HellaSwag.
SHOTS = 0


class Downstream:
    task: AnswerTask
    SHOTS: int

    def read(self, records: Any) -> Any:
        return resolve(self.task.read)(records)

    def ask(self, doc: Any, shots: Any, chat: bool) -> Any:
        return self.task.question(doc, shots, chat)

    def mark(self, docs: Any, answers: Any, execute: Any) -> Any:
        return resolve(self.task.mark)(docs, answers, execute)


def downstream(task: str) -> Downstream:
    found = Downstream()
    found.task, found.SHOTS = cast(AnswerTask, TASKS[task]), TASKS[task].shots
    return found


class Scorers(scorers.Scorers):
    def grammar(self, address: str, texts: Any) -> Any:
        return marks.grammar_marks(self, address, texts)

    def bertscores(self, texts: Any, references: Any) -> Any:
        return marks.stored_bertscores(self, self._featurizer, texts, references)
