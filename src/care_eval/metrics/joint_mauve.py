"""MAUVE under buckets that several sets of texts share, so that weighing the texts anew only recounts histograms."""

from collections.abc import Sequence
from importlib import import_module

import numpy as np
from scipy import linalg, sparse, special

from care_eval.metrics.mauve_score import MIXTURES, SCALING, VARIANCE_KEPT, clustered
from care_eval.models.threads import one_thread


def joint_buckets(features: Sequence[np.ndarray], buckets: int) -> list[np.ndarray]:
    """For each set of (texts, features): its texts' buckets, with a row for each k-means seed."""
    # Loaded first, or its threads would not be limited.
    import_module("faiss")
    with one_thread():
        labels = np.stack(clustered(projected(np.concatenate(features)), buckets, quick=True))
    return np.split(labels, np.cumsum([len(each) for each in features[:-1]]).astype(int), axis=1)


def projected(features: np.ndarray) -> np.ndarray:
    """MAUVE's principal components, from the smaller of the two matrices of products."""
    units = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    centred, wide = (units - units.mean(axis=0)).astype(np.float32), len(units) < units.shape[1]
    variances, axes = linalg.eigh(centred @ centred.T if wide else centred.T @ centred, driver="evd")
    variances, axes = variances[::-1].clip(min=0), axes[:, ::-1]
    kept = int(np.argmax(variances.cumsum() >= VARIANCE_KEPT * variances.sum())) + 1
    return np.ascontiguousarray(axes[:, :kept] * np.sqrt(variances[:kept]) if wide else centred @ axes[:, :kept])


def shares(labels: np.ndarray, weights: np.ndarray, buckets: int) -> np.ndarray:
    """(k-means seeds, buckets, weighings) histograms, from (texts, weighings) weights."""
    places = (labels + buckets * np.arange(len(labels))[:, None]).ravel(), np.indices(labels.shape)[1].ravel()
    members = sparse.csr_array((np.ones(labels.size), places), shape=(buckets * len(labels), len(weights)))
    return np.asarray((members @ weights / weights.sum(axis=0)).reshape(len(labels), buckets, -1))


def mauve_of(generated: np.ndarray, human: np.ndarray) -> np.ndarray:
    """(k-means seeds, weighings) areas under the divergence curve, from two sides' `shares`."""
    sides = np.stack([generated, human])
    entropies = special.entr(sides).sum(axis=2)
    curve = []
    for share in MIXTURES:
        log_mixture = np.log(np.maximum(share * human + (1 - share) * generated, 1e-300))
        curve.append(np.exp(SCALING * (entropies + np.einsum("skbw,kbw->skw", sides, log_mixture))))
    one, zero = np.ones_like(entropies[0]), np.zeros_like(entropies[0])
    x, y = np.stack([np.stack([one, zero]), *curve, np.stack([zero, one])], axis=1)
    return np.asarray(-np.trapezoid(y, x, axis=0))
