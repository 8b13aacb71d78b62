"""A study's evaluator and featurizer: loaded only if needed, and never asked the same thing twice."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from care_eval.metrics.readings import Features, Likelihoods, NgramFeaturizer
from care_eval.models.loading.downloads import model_folder, resolved_revision
from care_eval.protocols.answers.code.humaneval import PACKAGES
from care_eval.protocols.answers.code.sandbox import execute_all, require_consent
from care_eval.protocols.answers.questions import Executor
from care_eval.protocols.parallelbench.grammar import check_grammar
from care_eval.protocols.parallelbench.overlap import bertscores
from care_eval.store.files import read_if_whole, write_table
from care_eval.store.locks import locked
from care_eval.study.keys import STAGE_VERSIONS, digest
from care_eval.study.layout import StorePaths
from care_eval.study.specs import ModelSpec
from care_eval.verify.submissions.names import model_name

if TYPE_CHECKING:
    from care_eval.metrics.networks import NetworkEvaluator, NetworkFeaturizer

_SANDBOX, _LANGUAGETOOL = ModelSpec(name="sandbox"), ModelSpec(name="languagetool")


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

    def likelihoods(self, prefixes: Sequence[str], texts: Sequence[str]) -> Likelihoods:
        def compute() -> dict[str, np.ndarray]:
            return self.evaluator.likelihoods(prefixes, texts)._asdict()

        return Likelihoods(**self._stored("likelihoods", self._evaluator, [list(prefixes), list(texts)], compute))

    def features(self, texts: Sequence[str]) -> Features:
        if self._featurizer.family == "ngram" or not texts:
            return NgramFeaturizer().features(texts)

        def compute() -> dict[str, np.ndarray]:
            return self._network_featurizer.features(texts)._asdict()

        return Features(**self._stored("features", self._featurizer, [list(texts)], compute))

    def executions(self, programs: Sequence[str]) -> list[str]:
        def compute() -> dict[str, np.ndarray]:
            return {"outcome": np.array(self._execute(programs), dtype=object)}

        return list(self._stored("executions", _SANDBOX, [list(PACKAGES), list(programs)], compute)["outcome"])

    def grammar(self, address: str, texts: Sequence[str]) -> tuple[np.ndarray, str]:
        """1 for each text that is not empty and has no error; and the server's version."""

        def compute() -> dict[str, np.ndarray]:
            replies = [self._check_grammar(address, text.strip() or "Empty.") for text in texts]
            clean = [float(reply.clean and bool(text.strip())) for reply, text in zip(replies, texts, strict=True)]
            return {"clean": np.array(clean), "version": np.array([reply.version for reply in replies], dtype=object)}

        stored = self._stored("grammar", _LANGUAGETOOL, [[address], list(texts)], compute)
        return stored["clean"], ", ".join(sorted(set(stored["version"])))

    @property
    def featurizer_name(self) -> str:
        """With its commit or fingerprint, so that it means the same weights in any store."""
        return model_name(self._featurizer, resolved_revision(self._featurizer, self._store))

    def bertscores(self, texts: Sequence[str], references: Sequence[str]) -> np.ndarray:
        def compute() -> dict[str, np.ndarray]:
            return {"f1": bertscores(self._network_featurizer, texts, references)}

        return self._stored("bertscore", self._featurizer, [list(texts), list(references)], compute)["f1"]

    _check_grammar = staticmethod(check_grammar)

    @property
    def _execute(self) -> Executor:
        require_consent(self._run_code)
        return execute_all

    @property
    def feature_limit(self) -> float:
        """How many tokens of a text its features cover."""
        return math.inf if self._featurizer.family == "ngram" else self._network_featurizer.max_tokens

    @cached_property
    def evaluator(self) -> "NetworkEvaluator":
        from care_eval.metrics.networks import load_evaluator

        return load_evaluator(model_folder(self._evaluator, self._store), self._evaluator.name, self._evaluator.dtype)

    @cached_property
    def _network_featurizer(self) -> "NetworkFeaturizer":
        from care_eval.metrics.networks import NetworkFeaturizer, load_featurizer

        if self._featurizer.key == self._evaluator.key:
            return NetworkFeaturizer(self.evaluator.network.base_model, self.evaluator.tokenizer)
        return load_featurizer(model_folder(self._featurizer, self._store), self._featurizer.dtype)

    def _stored(
        self,
        kind: str,
        model: ModelSpec,
        texts: list[list[str]],
        compute: Callable[[], dict[str, np.ndarray]],
    ) -> dict[str, np.ndarray]:
        if self._store is None:
            return compute()
        revision = resolved_revision(model, self._store)
        path = self._store.readings(kind, model.stem, digest(STAGE_VERSIONS["scores"], revision, texts))
        self._files_used.append(path)
        # Models that share a tokenizer share their references, and another device would round them otherwise.
        with locked(self._store.lock(f"{kind}-{model.key}-{path.stem}"), f"the {kind} of some texts"):
            if (stored := read_if_whole(path)) is not None:
                return {name: _to_numpy(stored[0][name]) for name in stored[0].column_names}
            arrays = compute()
            provenance = {"settings": model.model_dump(mode="json"), "revisions": {"model": revision}}
            write_table(path, pa.table({name: _to_arrow(array) for name, array in arrays.items()}), provenance)
            return arrays


def _to_arrow(array: np.ndarray) -> pa.Array:
    return pa.array(array) if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    array = column.combine_chunks()
    if pa.types.is_fixed_size_list(array.type):
        return np.asarray(array.flatten()).reshape(len(array), -1)
    return np.asarray(array.to_numpy(zero_copy_only=False))
