"""The metrics of plug-ins: a value for each sample, stored so that no reader has to run their code."""

import json
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from care_eval.metrics.scorers import Scorers
from care_eval.plugins.scorers import LoadedPlugin
from care_eval.study.declarations.metric import OWN_METRICS
from care_eval.study.specs import MetricPlugin


class OwnMetrics:
    def __init__(self, metrics: Sequence[MetricPlugin], scorers: Scorers) -> None:
        self._metrics, self._scorers, self._loaded = metrics, scorers, cache(LoadedPlugin)

    def values(self, texts: Sequence[str], items: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        def measure(metric: MetricPlugin) -> dict[str, list[float]]:
            return {"value": self._loaded(metric).numbers("measure", zip(texts, items, strict=True))}

        found = {}
        for metric in self._metrics:
            basis = [[metric.fingerprint], list(map(json.dumps, items)), list(texts)]
            found[metric.name] = np.array(
                self._scorers.marks(basis, partial(measure, metric))["value"] if texts else []
            )
        return found

    def columns(self, values: Mapping[str, np.ndarray], suffix: str = "") -> dict[str, Any]:
        """Their means, and what a reader of the cells table must know of them."""
        means = {name + suffix: float(each.mean()) if len(each) else None for name, each in values.items()}
        described = {metric.name: (metric.label, metric.higher, metric.gap) for metric in self._metrics}
        return means | ({OWN_METRICS: json.dumps(described)} if described else {})
