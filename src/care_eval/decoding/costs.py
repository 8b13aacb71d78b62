"""What decoding costs besides its passes: rows, FLOPs and seconds."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.denoiser import Denoiser, FlopRates, PassRows


@dataclass(frozen=True)
class RowTotals:
    """(batch,) rows, summed over each sample's passes."""

    query_rows: Tensor
    key_rows: Tensor
    head_rows: Tensor
    #: A pair is a query row and a key row of the same pass.
    pairs: Tensor

    @classmethod
    def none(cls, batch_size: int) -> "RowTotals":
        return cls(*torch.zeros(4, batch_size, dtype=torch.long))

    def __add__(self, other: "RowTotals") -> "RowTotals":
        return RowTotals(*(own + others for own, others in zip(vars(self).values(), vars(other).values(), strict=True)))

    def count(self, samples: Tensor, rows: PassRows) -> None:
        """Add a pass of the marked samples."""
        for total, more in zip(vars(self).values(), (*rows, rows.query * rows.key), strict=True):
            total.numpy()[samples.numpy()] += more

    def flops(self, rates: FlopRates) -> list[int]:
        """Python's integers hold these, since a long sample of a large model passes 2**63."""
        columns = (each.tolist() for each in (self.query_rows, self.pairs, self.head_rows))
        return [sum(rate * rows for rate, rows in zip(rates, own, strict=True)) for own in zip(*columns, strict=True)]


class Stopwatch:
    """Adds up the time that decoding takes, or the model's share of it."""

    def __init__(self, wait: Callable[[], None] = lambda: None, clock: Callable[[], float] = time.perf_counter) -> None:
        """`wait` returns when the device has done all that it was given."""
        self._wait, self._clock = wait, clock
        self.seconds = 0.0

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            self._wait()
            started, result = self._clock(), function(*args, **kwargs)
            self._wait()
            self.seconds += self._clock() - started
            return result

        return run

    def on(self, denoiser: Denoiser) -> Denoiser:
        """The same model, with its passes and its head on this watch."""

        def opening(*args: Any) -> Any:
            opened: Any = denoiser.open(*args)
            if opened is not None:
                opened.run = self.timed(opened.run)
            return opened

        watched = copy.copy(denoiser)
        own = {"hidden": self.timed(denoiser.hidden), "head": self.timed(denoiser.head), "rows": denoiser.rows}
        vars(watched).update(own, open=opening)
        return watched
