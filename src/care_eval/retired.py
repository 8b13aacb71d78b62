"""Names of earlier releases that the package no longer needs, derived from what took their place."""

from functools import partial

from care_eval.study.declarations import declared, resolve
from care_eval.study.declarations.metric import Metric, metrics_of
from care_eval.study.declarations.strategy import Strategy
from care_eval.study.strategies import BEST_OF, STRATEGIES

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
