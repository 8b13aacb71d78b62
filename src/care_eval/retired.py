"""Names of earlier releases that the package no longer needs, derived from what took their place."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from care_eval.study.declarations import declared, resolve
from care_eval.study.declarations.metric import Metric, metrics_of
from care_eval.study.declarations.product import Product
from care_eval.study.declarations.strategy import Strategy
from care_eval.study.strategies import BEST_OF, STRATEGIES

SHOWN = {each.name: each.shown for each in declared(Product) if each.shown}
TABLE_MODULES = {each.name: each.modules[-1] for each in declared(Product) if each.kind == "table"}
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
