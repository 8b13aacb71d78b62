"""A study's evaluator and featurizer: loaded only if needed, and never asked the same thing twice."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pyarrow as pa

from care_eval.metrics.readings import Features, Likelihoods, NgramFeaturizer
from care_eval.metrics.sandbox import PACKAGES, SandboxLimits, execute_all, require_consent
from care_eval.models.downloads import model_folder, resolved_revision
from care_eval.planning.labels import model_name
from care_eval.plugins.loading import LoadedPlugin
from care_eval.store.files import read_if_whole, write_table
from care_eval.store.locks import locked
from care_eval.study.cells import Cell
from care_eval.study.declarations.metric import OWN_METRICS
from care_eval.study.declarations.task import Executor
from care_eval.study.keys import STAGE_VERSIONS, digest
from care_eval.study.layout import StorePaths
from care_eval.study.shards import Scoring
from care_eval.study.specs import MetricPlugin, ModelSpec, PromptSet

if TYPE_CHECKING:
    from care_eval.metrics.networks import NetworkEvaluator, NetworkFeaturizer

#: A cell's metric columns, its notes, and the stored files that they rest on besides those read just now.
Scored = tuple[dict[str, Any], list[str], Sequence[Path]]
#: What a task's `scorer` makes for one job.
Scorer = Callable[[Cell, pa.Table, Executor], Scored]
_Arrays = dict[str, np.ndarray]
# What no model has read is stored under these names.
_SANDBOX, _MARKER = ModelSpec(name="sandbox"), ModelSpec(name="marker")


class Scorers:
    """Readings are stored under a hash of the texts, so references and identical cells are read once."""

    def __init__(
        self, evaluator: ModelSpec, featurizer: ModelSpec, store: StorePaths | None, run_code: bool = False
    ) -> None:
        self._run_code = run_code
        self._evaluator, self._featurizer, self._store = evaluator, featurizer, store
        self._files_used: list[Path] = []

    def take_files_used(self) -> list[Path]:
        """The stored readings that were read or written since the last call."""
        used, self._files_used = self._files_used, []
        return used

    def source_of(self, prompts: PromptSet, store: StorePaths) -> tuple[PromptSet, StorePaths]:
        """Where a reading finds the tokenizer and the corpus of these prompts."""
        return prompts, store

    def likelihoods(self, prefixes: Sequence[str], texts: Sequence[str]) -> Likelihoods:
        def compute() -> _Arrays:
            return self.evaluator.likelihoods(prefixes, texts)._asdict()

        return Likelihoods(**self.stored("likelihoods", self._evaluator, [list(prefixes), list(texts)], compute))

    def features(self, texts: Sequence[str]) -> Features:
        if self._featurizer.family == "ngram" or not texts:
            return NgramFeaturizer().features(texts)

        def compute() -> _Arrays:
            return self.network_featurizer.features(texts)._asdict()

        return Features(**self.stored("features", self._featurizer, [list(texts)], compute))

    def executions(self, programs: Sequence[str], cpu_seconds: int | None = None) -> list[str]:
        limits = SandboxLimits(cpu_seconds, 6 * cpu_seconds) if cpu_seconds else None

        def compute() -> _Arrays:
            require_consent(self._run_code)
            return {"outcome": np.array(execute_all(programs, limits), dtype=object)}

        return list(self.stored("executions", _SANDBOX, [list(PACKAGES), list(programs)], compute)["outcome"])

    def marks(
        self, basis: list[list[str]], compute: Callable[[], Mapping[str, Sequence[float]]]
    ) -> dict[str, list[float]]:
        """A number for each sample in each column. `basis` names the code, and has all that it is given."""

        def arrays() -> _Arrays:
            return {name: np.asarray(values, dtype=float) for name, values in compute().items()}

        return {name: values.tolist() for name, values in self.stored("marks", _MARKER, basis, arrays).items()}

    @property
    def featurizer_name(self) -> str:
        """The name has its commit or fingerprint, so that it means the same weights in any store."""
        return model_name(self._featurizer, resolved_revision(self._featurizer, self._store))

    @property
    def feature_limit(self) -> float:
        """How many tokens of a text its features cover."""
        return math.inf if self._featurizer.family == "ngram" else self.network_featurizer.max_tokens

    @cached_property
    def evaluator(self) -> "NetworkEvaluator":
        from care_eval.metrics.networks import load_evaluator

        return load_evaluator(model_folder(self._evaluator, self._store), self._evaluator.name, self._evaluator.dtype)

    @cached_property
    def network_featurizer(self) -> "NetworkFeaturizer":
        from care_eval.metrics.networks import NetworkFeaturizer, load_featurizer

        if self._featurizer.key == self._evaluator.key:
            return NetworkFeaturizer(self.evaluator.network.base_model, self.evaluator.tokenizer)
        return load_featurizer(model_folder(self._featurizer, self._store), self._featurizer.dtype)

    def stored(self, kind: str, model: ModelSpec, texts: list[list[str]], compute: Callable[[], _Arrays]) -> _Arrays:
        """What `compute` gives, unless `model` has read these texts before."""
        if self._store is None:
            return compute()
        path = readings_file(self._store, kind, model, texts)
        self._files_used.append(path)
        # Models that share a tokenizer share their references, and another device would round them otherwise.
        with locked(self._store.lock(f"{kind}-{model.key}-{path.stem}"), f"the {kind} of some texts"):
            if (stored := _read(path)) is not None:
                return stored
            arrays = compute()
            revisions = {"model": resolved_revision(model, self._store)}
            provenance = {"settings": model.model_dump(mode="json"), "revisions": revisions}
            write_table(path, pa.table({name: _to_arrow(array) for name, array in arrays.items()}), provenance)
            return arrays


class StoredReadings(Scorers):
    """It only reads. Someone else's files must not make their reader load a model, run code or call a server."""

    def __init__(self, scoring: Scoring, store: StorePaths) -> None:
        super().__init__(scoring.evaluator, scoring.featurizer, store)

    def _refuse(self) -> NoReturn:
        raise LookupError("its texts are not the ones whose readings are stored")

    evaluator = network_featurizer = property(_refuse)

    def stored(self, kind: str, model: ModelSpec, texts: list[list[str]], compute: object) -> dict[str, Any]:
        assert self._store is not None
        path = readings_file(self._store, kind, model, texts)
        self._files_used.append(path)
        return _read(path) or self._refuse()


def readings_file(store: StorePaths, kind: str, model: ModelSpec, texts: list[list[str]]) -> Path:
    return store.readings(kind, model.stem, digest(STAGE_VERSIONS["scores"], resolved_revision(model, store), texts))


def _read(path: Path) -> _Arrays | None:
    stored = read_if_whole(path)
    return None if stored is None else {name: _to_numpy(stored[0][name]) for name in stored[0].column_names}


def _to_arrow(array: np.ndarray) -> pa.Array:
    return pa.array(array) if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    if pa.types.is_fixed_size_list(array.type):
        return np.asarray(array.flatten()).reshape(len(array), -1)
    return np.asarray(array.to_numpy(zero_copy_only=False))


class OwnMetrics:
    """The metrics of plug-ins: a value for each sample, stored so that no reader has to run their code."""

    def __init__(self, metrics: Sequence[MetricPlugin], scorers: Scorers) -> None:
        self._metrics, self._scorers, self._loaded = metrics, scorers, cache(LoadedPlugin)

    def values(self, texts: Sequence[str], items: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        def measure(metric: MetricPlugin) -> dict[str, list[float]]:
            return {"value": self._loaded(metric).numbers("measure", zip(texts, items, strict=True))}

        found = {}
        for metric in self._metrics:
            basis = [[metric.fingerprint], list(map(json.dumps, items)), list(texts)]
            values = self._scorers.marks(basis, partial(measure, metric))["value"] if texts else []
            found[metric.name] = np.array(values)
        return found

    def columns(self, values: Mapping[str, np.ndarray], suffix: str = "") -> dict[str, Any]:
        """Their means, and what a reader of the cells table must know of them."""
        means = {name + suffix: float(each.mean()) if len(each) else None for name, each in values.items()}
        described = {metric.name: (metric.label, metric.higher, metric.gap) for metric in self._metrics}
        return means | ({OWN_METRICS: json.dumps(described)} if described else {})
