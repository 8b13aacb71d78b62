"""Compute-aware evaluation of decoding strategies for masked diffusion language models."""

import sys

from care_eval.extensions import RemaskingSampler, RemaskingStrategy, UnmaskingOrder
from care_eval.moved import Finder

sys.meta_path.insert(0, Finder())

__all__ = ["RemaskingSampler", "RemaskingStrategy", "UnmaskingOrder"]
__version__ = "0.1.0"
