"""Compute-aware evaluation of decoding strategies for masked diffusion language models."""

from care_eval.extensions import RemaskingSampler, RemaskingStrategy, UnmaskingOrder

__all__ = ["RemaskingSampler", "RemaskingStrategy", "UnmaskingOrder"]
__version__ = "0.1.0"
