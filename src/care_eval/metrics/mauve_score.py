"""MAUVE from features. The divergence curve is the mauve-text package's (GPL-3; called, never copied)."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy import linalg, sparse, special

from care_eval.models.resources import one_thread
from care_eval.notes import note
from care_eval.study.bounds import MAUVE_MIN_TEXTS

KMEANS_SEEDS = (25, 26, 27, 28, 29)
# mauve-text's defaults, and what it adds to a seed for k-means.
VARIANCE_KEPT, SCALING, MIXTURES, _SEED_OFFSET = 0.9, 5, np.linspace(1e-6, 1 - 1e-6, 25), 2
_THOROUGH, _QUICK = {"nredo": 5, "niter": 500}, {"nredo": 1, "niter": 5}


@dataclass(frozen=True)
class Mauve:
    """The mean and standard deviation over k-means seeds, or the reason why there are none."""

    value: float | None
    spread: float | None = None
    reason: str = ""


def mauve_score(generated: np.ndarray, human: np.ndarray, buckets: int, quick: bool = False) -> Mauve:
    """Both sides are (texts, features). Unless `quick`, each seed gives the histograms that mauve-text gives."""
    if min(len(generated), len(human)) < MAUVE_MIN_TEXTS:
        reason = note("too_few_texts", texts=len(generated), references=len(human), needed=MAUVE_MIN_TEXTS)
        return Mauve(None, reason=reason)
    if len(generated) + len(human) < buckets:
        return Mauve(None, reason=note("too_many_buckets", buckets=buckets))
    # This imports torch and transformers, which takes seconds.
    curve_of = import_module("mauve.compute_mauve").get_divergence_curve_for_multinomials

    areas = []
    for labels in _quantised(np.concatenate([generated, human]), buckets, quick):
        ours, theirs = (np.bincount(side, minlength=buckets) / len(side) for side in np.split(labels, [len(generated)]))
        areas.append(_area(curve_of(theirs, ours, MIXTURES, SCALING)))
    return Mauve(float(np.mean(areas)), float(np.std(areas, ddof=1)))


def _quantised(features: np.ndarray, buckets: int, quick: bool) -> list[np.ndarray]:
    """Each text's bucket, at each seed. The projection draws no random number, so one serves them all."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    with _on_one_thread(), warnings.catch_warnings():
        # Identical texts have no variance to explain.
        warnings.simplefilter("ignore", RuntimeWarning)
        units, tall = normalize(features), features.shape[0] > features.shape[1]
        axes = PCA(svd_solver="covariance_eigh" if quick and tall else "auto").fit(units)
        kept = int(np.argmax(axes.explained_variance_ratio_.cumsum() >= VARIANCE_KEPT)) + 1
        return clustered(axes.transform(units)[:, :kept].astype(np.float32), buckets, quick)


def _on_one_thread() -> AbstractContextManager[object]:
    """One thread gives the same score on any number of cores."""
    # The threads of faiss are limited only if it is loaded first.
    import_module("faiss")
    return one_thread()


def clustered(points: np.ndarray, buckets: int, quick: bool) -> list[np.ndarray]:
    import faiss

    labels = []
    for seed in KMEANS_SEEDS:
        # faiss would warn of small clusters at every call. Sample sizes are reported in `notes`.
        options = {"seed": seed + _SEED_OFFSET, "min_points_per_centroid": 1, **(_QUICK if quick else _THOROUGH)}
        clusters = faiss.Kmeans(points.shape[1], buckets, **options)
        clusters.train(points)
        labels.append(clusters.assign(points)[1])
    return labels


def import_without_networks() -> None:
    """For a job's own process: mauve-text takes seconds to import what only its own featurizer needs."""
    absent: dict[str, Any] = {name: None for name in ("torch", "transformers") if name not in sys.modules}
    for name in ("faiss", "sklearn.decomposition", "sklearn.metrics"):
        import_module(name)
    sys.modules.update(absent)
    try:
        import_module("mauve")
    finally:
        for name in absent:
            del sys.modules[name]


def _area(curve: np.ndarray) -> float:
    """It follows the curve's order. mauve-text sorts the points, misorders ties, and gives equal histograms 0.75."""
    return min(1.0, float(abs(np.trapezoid(curve[:, 1], curve[:, 0]))))


def joint_buckets(features: Sequence[np.ndarray], buckets: int) -> list[np.ndarray]:
    """For each set of (texts, features): its texts' buckets, with a row for each k-means seed.

    The sets share the buckets, so weighing the texts anew only recounts histograms.
    """
    with _on_one_thread():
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
