"""The noise of curves' points from a study's store, which has each sample's cost and each text's readings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from care_eval.analysis.curve_noise import Sample, Sampled, by_item_or_seed, by_seed_of, contributions
from care_eval.analysis.curve_readings import Points
from care_eval.analysis.groups import is_per_item, is_text
from care_eval.metrics.by_document import Draw
from care_eval.metrics.many_cells import document_places, noise_by_document
from care_eval.stages.record import read_record
from care_eval.stages.report.stored_texts import StoredTexts
from care_eval.store.samples import read_scored_samples
from care_eval.study.declarations.metric import metric_named
from care_eval.study.layout import Layout


def curve_noise(layout: Layout, name: str, by_document: bool) -> Sample:
    """A clone has its studies' tables without their stores, and so tests texts by seed."""
    record = layout.stored_record(name)
    texts = StoredTexts(layout.store, read_record(record)) if record.exists() else None
    if texts is None or not texts.exist:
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
