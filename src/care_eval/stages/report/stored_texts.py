"""A study's texts and stored readings, for the noise of means and curves. Loads no model and writes nothing."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from care_eval.analysis.curve_readings import Points, Sample, Sampled, by_item_or_seed, by_seed_of, contributions
from care_eval.analysis.groups import is_per_item, is_text
from care_eval.analysis.paired import ErrorsByDocument, StandardError
from care_eval.errors import UserError
from care_eval.metrics.by_document import Draw, document_places, error_by_document, noise_by_document
from care_eval.metrics.scorers import StoredReadings
from care_eval.planning.record import StudyRecord
from care_eval.records import print_note
from care_eval.stages.listings import is_scored, shards_by_seed, stored_decoys
from care_eval.stages.record import read_record
from care_eval.store.files import read_table
from care_eval.store.ownership import Ledger
from care_eval.store.samples import read_scored_samples
from care_eval.study.declarations.metric import metric_named
from care_eval.study.declarations.product import BY_DOCUMENT
from care_eval.study.layout import Layout, StorePaths
from care_eval.study.shards import ScoreShard
from care_eval.tasks.prompts import Prompts

# The cells whose features are held at once come to about this many texts.
_TEXTS_HELD = 30_000


class StoredTexts:
    def __init__(self, store: StorePaths, study: StudyRecord) -> None:
        self._store, self._study, self._warned = store, study, False

    @property
    def exist(self) -> bool:
        """A clone has its studies' tables without them."""
        return is_scored(self._store, self._study)

    def __call__(self, sides: Sequence[pd.DataFrame], metric: str) -> StandardError | None:
        if metric_named(metric).of == "passes":
            return None
        draws = list(map(self.draws, sides))
        found = error_by_document(draws, metric)
        return found and StandardError(*found, len({name for draw in draws[0] for name in draw.documents}))

    def draws(self, side: pd.DataFrame) -> list[Draw]:
        """One for each row of cells that are indexed by seed."""
        columns = (side[name].tolist() for name in ("setup", "samples_file", "samples_hash"))
        return list(map(self._draws, side.index.tolist(), *columns))

    def if_readable(self, sides: Sequence[pd.DataFrame], metric: str) -> StandardError | None:
        """Gives a note in the place of an error, since whoever only reads a study can go on by seed."""
        try:
            return self(sides, metric)
        except UserError as error:
            if not self._warned:
                print_note(f"Some tests are by seed: {error}".rstrip("."))
            self._warned = True
            return None

    def decoys(self, setup: str, seed: int) -> list[dict[str, Any]]:
        return stored_decoys(self._shards[setup, seed], self._store)

    @cached_property
    def _shards(self) -> dict[tuple[str, int], ScoreShard]:
        return shards_by_seed(self._store, self._study)

    @cached_property
    def _draws(self) -> Any:
        held = max(6, _TEXTS_HELD // max(shard.prompts.samples for shard in self._shards.values()))
        self._scorers = lru_cache(held)(self._scorer)
        return lru_cache(held)(self._draw)

    def _scorer(self, setup: str, seed: int) -> Any:
        shard, store = self._shards[setup, seed], self._store
        prompts = Prompts.load(store.prompts(shard.prompts.stem))
        return shard.prompts.corpus.info.scorer(shard, prompts, store, StoredReadings(shard.scoring, store))

    def _draw(self, seed: int, setup: str, file: str, scored_hash: str) -> Draw:
        samples = read_scored_samples(self._store, file, scored_hash)
        try:
            return self._scorers(setup, seed).draw(samples)
        except LookupError:
            path = self._store.inside(file)
            raise UserError(f"The readings of {path} are missing or damaged. Run the study again.") from None


def _texts_of(layout: Layout, name: str) -> StoredTexts | None:
    """A clone has its studies' tables without their stores, and so tests texts by seed."""
    record = layout.stored_record(name)
    texts = StoredTexts(layout.store, read_record(record)) if record.exists() else None
    return texts if texts and texts.exist else None


def errors_by_document(layout: Layout, name: str) -> ErrorsByDocument:
    """A study's errors: those of its table, and any others from its store if that is there."""
    table, texts = layout.table(name, BY_DOCUMENT), _texts_of(layout, name)
    is_current = table.is_file() and not Ledger.of_study(layout, name).is_outdated(table)
    return ErrorsByDocument(
        read_table(table)[0].to_pandas() if is_current else None, texts.if_readable if texts else None
    )


def curve_noise(layout: Layout, name: str, by_document: bool) -> Sample:
    """The noise of curves' points. The store has each sample's cost, which the tables lack."""
    if (texts := _texts_of(layout, name)) is None:
        return by_item_or_seed

    def sample_costs(points: Sequence[pd.DataFrame], cost: str) -> np.ndarray:
        cells = (point[["samples_file", "samples_hash"]].to_numpy() for point in points)
        return np.array([[read_scored_samples(layout.store, *cell)[cost] for cell in own] for own in cells], float)

    def sample(points: Sequence[pd.DataFrame], cost: str, metric: str) -> Sampled:
        if is_per_item(points[0], metric):
            return by_item_or_seed(points, cost, metric, sample_costs(points, cost).mean(axis=1))
        if by_document and is_text(points[0]["task"].iloc[0]) and metric_named(metric).of != "passes":
            scores = by_seed_of(points, metric).mean(axis=1)
            if found := of_documents(list(map(texts.draws, points)), metric, scores, sample_costs(points, cost)):
                return found
        return by_item_or_seed(points, cost, metric)

    return sample


def of_documents(draws: Sequence[Sequence[Draw]], metric: str, scores: np.ndarray, costs: np.ndarray) -> Sampled | None:
    """`draws` and `costs` are by point and seed, and `costs` then by sample."""
    if (found := noise_by_document(draws, metric)) is None:
        return None
    cost_noise, places = np.zeros_like(found[0][1]), np.concatenate(document_places(draws[0]))
    for own, values in zip(cost_noise, contributions(costs) / costs.shape[1], strict=True):
        np.add.at(own, places, values.ravel())
    versions = [Points(costs.mean(axis=(1, 2)), scores + shift, cost_noise, noise) for shift, noise in found]
    return Sampled(versions, "document", cost_noise.shape[1], len(places))
