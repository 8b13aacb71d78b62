"""MAUVE from features, by the mauve-text package (GPL-3; called, never copied)."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from care_eval.notes import note
from care_eval.study.protocol import MAUVE_MIN_TEXTS

KMEANS_SEEDS = (25, 26, 27, 28, 29)


@dataclass(frozen=True)
class Mauve:
    """The mean and standard deviation over k-means seeds, or the reason why there are none."""

    value: float | None
    spread: float | None = None
    reason: str = ""


def mauve_score(generated: np.ndarray, human: np.ndarray, buckets: int) -> Mauve:
    """Both sides are (texts, features)."""
    if min(len(generated), len(human)) < MAUVE_MIN_TEXTS:
        reason = note("too_few_texts", texts=len(generated), references=len(human), needed=MAUVE_MIN_TEXTS)
        return Mauve(None, reason=reason)
    if len(generated) + len(human) < buckets:
        return Mauve(None, reason=note("too_many_buckets", buckets=buckets))
    # Imports torch and transformers, which takes seconds.
    from mauve import compute_mauve

    # One thread is as fast at this size, and gives the same score on any number of cores.
    with threadpool_limits(1), _quiet():
        curves = [
            compute_mauve(p_features=human, q_features=generated, num_buckets=buckets, seed=seed).divergence_curve
            for seed in KMEANS_SEEDS
        ]
    areas = [_area(curve) for curve in curves]
    return Mauve(float(np.mean(areas)), float(np.std(areas, ddof=1)))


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
    """In curve order. mauve-text sorts the points, misorders ties, and gives equal histograms 0.75."""
    return min(1.0, float(abs(np.trapezoid(curve[:, 1], curve[:, 0]))))


@contextmanager
def _quiet() -> Iterator[None]:
    """faiss warns of small clusters from C, at every call; sample sizes are reported in `notes` instead."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, warnings.catch_warnings():  # noqa: PTH123
            # Identical texts have no variance for the PCA to explain.
            warnings.simplefilter("ignore", RuntimeWarning)
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
