"""Compute-aware evaluation of decoding strategies for masked diffusion language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from care_eval.errors import UserError
from care_eval.extensions import (
    QuestionTask,
    RemaskingSampler,
    RemaskingStrategy,
    SampleMetric,
    Sampler,
    UnmaskingOrder,
)

if TYPE_CHECKING:
    from care_eval.api.results import Results, load
    from care_eval.api.running import merge, rescore, run
    from care_eval.api.texts import Sample, sample, score

__all__ = [
    "QuestionTask", "RemaskingSampler", "RemaskingStrategy", "Results", "Sample", "SampleMetric", "Sampler",
    "UnmaskingOrder", "UserError", "load", "merge", "rescore", "run", "sample", "score",
]  # fmt: skip
__version__ = "0.1.0"

# These are imported when first used, since every job and every plug-in imports this file.
_API = {"results": ("Results", "load"), "running": ("merge", "rescore", "run"), "texts": ("Sample", "sample", "score")}


def __getattr__(name: str) -> Any:
    for module, names in _API.items():
        if name in names:
            return getattr(import_module(f"{__name__}.api.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
