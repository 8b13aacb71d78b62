"""What a pass costs, beyond being one pass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Counts = NDArray[np.int64]


class FlopRates(NamedTuple):
    """A network's matrix products, at two FLOPs a multiply-add."""

    per_query: int
    per_pair: int
    per_head_row: int


class Rows(NamedTuple):
    """Of each sample in one pass, with its prompt and without padding."""

    #: Sent through the layers.
    query: Counts
    #: Attended to, whether kept or fresh.
    key: Counts
    #: Turned into logits by the pass itself. Those that a strategy reads are counted as it reads them.
    head: Counts | int = 0


@dataclass(frozen=True)
class Work:
    """(batch,) rows, summed over each sample's passes."""

    query_rows: Tensor
    key_rows: Tensor
    head_rows: Tensor
    #: Of a query row and a key row in the same pass.
    pairs: Tensor

    @classmethod
    def none(cls, batch_size: int) -> "Work":
        return cls(*torch.zeros(4, batch_size, dtype=torch.long))

    def __add__(self, other: "Work") -> "Work":
        return Work(*(own + others for own, others in zip(vars(self).values(), vars(other).values(), strict=True)))

    def count(self, samples: Tensor, rows: Rows) -> None:
        """Add a pass of the marked samples."""
        for total, more in zip(vars(self).values(), (*rows, rows.query * rows.key), strict=True):
            total.numpy()[samples.numpy()] += more

    def flops(self, rates: FlopRates) -> list[int]:
        """In Python's integers: a long sample of a large model passes 2**63."""
        columns = (each.tolist() for each in (self.query_rows, self.pairs, self.head_rows))
        return [sum(rate * rows for rate, rows in zip(rates, own, strict=True)) for own in zip(*columns, strict=True)]
