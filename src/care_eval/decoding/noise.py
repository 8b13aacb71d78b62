"""Random numbers that are addressed, not streamed.

A draw is a pure function of (seed, prompt, replicate, step, position, purpose), so batch size, sharding
and resuming change nothing, and all cells of a seed share their noise.
"""

import copy
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor

# SplitMix64's constants, as signed integers because torch has no arithmetic on uint64.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


class Noise:
    """The random numbers of a batch of prompts. All draws are float64."""

    def __init__(self, seed: int, prompt_ids: Sequence[int], replicate: int = 0) -> None:
        self._seed, self._prompt_ids = seed, prompt_ids
        self._rows = torch.tensor([_digest(seed, int(prompt), replicate) for prompt in prompt_ids])

    def replicate(self, number: int) -> "Noise":
        """Independent noise for another sample of the same prompts. Number 0 is a cell's own."""
        return Noise(self._seed, self._prompt_ids, number)

    def take(self, row: int) -> "Noise":
        """The same numbers, for one sample of the batch."""
        own = copy.copy(self)
        own._prompt_ids, own._rows = self._prompt_ids[row : row + 1], self._rows[row : row + 1]
        return own

    def addresses(self, step: int, purpose: str, length: int) -> Tensor:
        """A (batch, length) array of addresses, to be turned into draws by `uniform_at`."""
        return _stream(_mix(self._rows ^ _digest(step, purpose)), length)

    def uniform(self, step: int, purpose: str, length: int) -> Tensor:
        """(batch, length) draws from the open interval (0, 1)."""
        return uniform_at(self.addresses(step, purpose, length), 1).squeeze(-1)

    def gumbel(self, step: int, purpose: str, length: int) -> Tensor:
        """(batch, length) draws from Gumbel(0, 1)."""
        return -(-self.uniform(step, purpose, length).log()).log()


def uniform_at(addresses: Tensor, count: int) -> Tensor:
    """`count` draws from (0, 1) at each address, along a new last axis."""
    # 52 bits and half a step: exact in float64, and never 0 or 1.
    return _shift_right(_stream(addresses, count), 12).double().add_(0.5).mul_(2.0**-52)


def _digest(*parts: int | str) -> int:
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), "little", signed=True)


def _stream(states: Tensor, count: int) -> Tensor:
    return _mix(states.unsqueeze(-1) + _offsets(count, states.device))


@lru_cache(maxsize=16)
def _offsets(count: int, device: torch.device) -> Tensor:
    return torch.arange(1, count + 1, device=device) * _INCREMENT


def _mix(bits: Tensor) -> Tensor:
    """Scrambles the bits in place."""
    if bits.is_cpu:
        # NumPy has unsigned shifts, and its calls cost less.
        unsigned = bits.numpy().view(np.uint64)
        for places, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
            unsigned ^= unsigned >> places
            unsigned *= multiplier % 2**64
        unsigned ^= unsigned >> 31
        return bits
    for places, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        bits.bitwise_xor_(_shift_right(bits, places)).mul_(multiplier)
    return bits.bitwise_xor_(_shift_right(bits, 31))


def _shift_right(bits: Tensor, places: int) -> Tensor:
    return (bits >> places).bitwise_and_((1 << (64 - places)) - 1)
