"""Names of earlier releases that the package no longer needs, derived from what took their place."""

from care_eval.study.declarations import declared
from care_eval.study.declarations.metric import Metric, metrics_of

TEXT_METRICS = tuple(metric.column for metric in metrics_of("texts") if metric.verdicts)
ANOVA_METRICS = tuple(metric.column for metric in metrics_of("texts") if metric.anova)
HIGHER_IS_BETTER = {metric.column: metric.higher for metric in declared(Metric) if metric.higher is not None}
DEFAULT_GAPS = {metric.column: metric.gap for metric in declared(Metric) if metric.gap}
LABELS = {metric.column: metric.label for metric in declared(Metric)}
