"""A stored trace as the changes that replay it."""

from collections.abc import Sequence

import numpy as np


def flips(trace: Sequence[str]) -> list[list[int]]:
    """For each step, the positions that turn from masked to visible or back. The canvas ends whole."""
    lines = ["." * len(trace[0]), *trace, *["#" * len(trace[0])] * ("." in trace[-1])]
    canvases = np.frombuffer("".join(lines).encode("ascii"), np.uint8).reshape(len(lines), -1)
    return [np.flatnonzero(changed).tolist() for changed in canvases[1:] != canvases[:-1]]
