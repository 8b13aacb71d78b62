"""What decoding costs besides its passes: rows, FLOPs and seconds."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import mul, truediv
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.denoiser import Denoiser, FlopRates, PassRows
from care_eval.decoding.own_work import counting

# A model whose FLOPs are unknown is taken to cost only a vocabulary head of this width, which is BERT-base's.
_LEAST_WIDTH = 768


@dataclass(frozen=True)
class RowTotals:
    """(batch,) rows, summed over each sample's passes."""

    query_rows: Tensor
    key_rows: Tensor
    head_rows: Tensor
    #: A pair is a query row and a key row of the same pass.
    pairs: Tensor
    #: These are no rows, but the FLOPs of the matrix products that a plug-in ran itself.
    plugin_flops: Tensor
    #: The model's FLOPs that its rates leave out.
    further_flops: Tensor

    @classmethod
    def none(cls, batch_size: int) -> "RowTotals":
        return cls(*torch.zeros(6, batch_size, dtype=torch.long))

    def __add__(self, other: "RowTotals") -> "RowTotals":
        return RowTotals(*(own + others for own, others in zip(vars(self).values(), vars(other).values(), strict=True)))

    def take(self, row: int) -> "RowTotals":
        """One sample's totals. What is added to them is added to these."""
        return RowTotals(*(total[row : row + 1] for total in vars(self).values()))

    def count(self, samples: Tensor, rows: PassRows) -> None:
        """Add a pass of the marked samples."""
        added = rows.query, rows.key, rows.head, rows.query * rows.key, 0, rows.further_flops
        for total, more in zip(vars(self).values(), added, strict=True):
            total.numpy()[samples.numpy()] += more

    @contextmanager
    def of_plugin(self, row: int) -> Iterator[None]:
        """Adds the products that are run within it to those of one sample."""
        with counting() as counter:
            yield
        self.plugin_flops.numpy()[row] += counter.flops

    def flops(self, rates: FlopRates) -> list[int]:
        """Python's integers hold these, since a long sample of a large model passes 2**63."""
        others = self.plugin_flops + self.further_flops
        columns = (each.tolist() for each in (self.query_rows, self.pairs, self.head_rows, others))
        return [sum(map(mul, (*rates, 1), own)) for own in zip(*columns, strict=True)]

    def plugin_shares(self, model: Denoiser) -> list[float]:
        """The plug-in's share of each sample's FLOPs. Where the model's are unknown, the most that it can well be."""
        least = FlopRates(2 * _LEAST_WIDTH * (model.vocabulary_size or 1), 0, 0)
        return list(map(truediv, self.plugin_flops.tolist(), self.flops(model.rates or least)))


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
