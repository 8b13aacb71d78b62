"""Moving tensors between the host and a device, with as few waits for the device as can be."""

from collections.abc import Sequence

import torch
from torch import Tensor

# The CPU needs no copy, and Apple's GPUs have neither pinned memory nor float64.
_PLAIN = ("cpu", "mps")


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """A plain copy would wait for all that the device has yet to do."""
    if device.type in _PLAIN:
        return values.to(device)
    return values.contiguous().pin_memory().to(device, non_blocking=True)


def rows_of(chosen: Tensor, device: torch.device) -> Tensor:
    """An index in the place of a mask, whose size only the device would know."""
    return to_device(chosen.nonzero()[:, 0], device)


def to_host(vectors: Sequence[Tensor]) -> list[Tensor]:
    """In one copy, and so with one wait. float64 holds every id and every float32."""
    if any(vector.device.type in _PLAIN for vector in vectors):
        return [vector.cpu() for vector in vectors]
    parts = torch.cat([vector.double() for vector in vectors]).cpu().split([len(vector) for vector in vectors])
    return [part.to(vector.dtype) for part, vector in zip(parts, vectors, strict=True)]
