"""Taking someone else's stored likelihoods, features and test outcomes again, to compare them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from care_eval.metrics.scorers import Scorers, StoredReadings
from care_eval.study.layout import StorePaths
from care_eval.study.shards import ScoreShard, Scoring
from care_eval.study.specs import ModelSpec, PromptSet

Arrays = dict[str, np.ndarray]
# Relative differences: of any one text's reading, and of the summed log-likelihood, in which rounding averages out.
_IN_FLOAT32 = 1e-3, 1e-4
_IN_ANY_PRECISION = 0.1, 0.01


class Rereader(Scorers):
    """Reads with the verifier's models, and passes on the stored readings, so that each is seen where it is used."""

    def __init__(
        self, own: ScoreShard, store: StorePaths, theirs: Scoring, their_store: StorePaths, exact: bool, run_code: bool
    ) -> None:
        super().__init__(own.scoring.evaluator, own.scoring.featurizer, store, run_code)
        self._source = own.prompts, store
        self._their_scoring, self._theirs = theirs, StoredReadings(theirs, their_store)
        self._exact, self._compares = exact, True
        self.faults: list[str] = []
        self.skipped: set[str] = set()
        self.texts_read = 0

    def source_of(self, prompts: PromptSet, store: StorePaths) -> tuple[PromptSet, StorePaths]:
        """The verifier's own, since no path that the checked files name is opened."""
        return self._source

    @contextmanager
    def own_texts(self) -> Iterator[None]:
        """Within this it reads texts that have no stored reading, with the models that it has loaded."""
        self._compares = False
        try:
            yield
        finally:
            self._compares = True

    def stored(self, kind: str, model: ModelSpec, texts: list[list[str]], compute: Callable[[], Arrays]) -> Arrays:
        if not self._compares:
            return compute()
        scoring = self._their_scoring
        theirs = {"likelihoods": scoring.evaluator, "features": scoring.featurizer, "bertscore": scoring.featurizer}
        stored = self._theirs.stored(kind, theirs.get(kind, model), texts, compute)
        if kind == "grammar":
            self.skipped.add("The grammar marks, since a server that the run names is never called.")
        elif kind == "executions" and not self._run_code:
            self.skipped.add("The outcomes of the generated programs, which need --allow_code_execution.")
        else:
            fresh = super().stored(kind, model, texts, compute)
            # A scorer that is held to float32 reads alike on any device.
            tolerances = _IN_FLOAT32 if self._exact or model.dtype == "float32" else _IN_ANY_PRECISION
            self.faults += (f"the stored {kind} {said}" for said in _unlike(stored, fresh, *tolerances))
            self.texts_read += len(texts[-1])
        return stored


def _unlike(stored: Arrays, fresh: Arrays, each: float, summed: float) -> Iterator[str]:
    for name, ours in fresh.items():
        theirs = stored[name]
        if theirs.shape != ours.shape:
            yield f"have the shape {theirs.shape}, and not {ours.shape}"
            return
        if ours.dtype.kind == "f":
            gap, size = (np.linalg.norm(side.reshape(len(ours), -1), axis=1) for side in (theirs - ours, ours))
            # A text that is all but certain has a reading near 0, and NaN must count as a difference.
            differs = ~(gap <= each * np.maximum(size, 1))
        else:
            differs = theirs != ours
        if differs.any():
            yield f"({name}) of {differs.sum()} of {len(ours)} texts are not what a rerun gives"
            return
        if name == "nll" and abs(theirs.sum() - ours.sum()) > summed * max(ours.sum(), 1):
            yield f"add up to {theirs.sum():.6g} nats, but a rerun gives {ours.sum():.6g}"
