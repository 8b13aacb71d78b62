"""A stock decoder that feeds only some rows of a pass, and takes the others' keys and values from earlier ones."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from care_eval.decoding.transfers import rows_of, to_device
from care_eval.models.network import additive
from care_eval.models.split import SplitNetwork


class KeptKeys(Cache):
    """Each column's keys, values and final state, from the last pass that fed it.

    Fresh rows are written in place: transformers' own caches append, which copies all the rest at every pass.
    """

    def __init__(self, network: SplitNetwork, batch_size: int, width: int, keeps: bool = True) -> None:
        """Unless it `keeps`, every pass must feed all of its columns."""
        super().__init__(layers=[])
        self._network, self._size, self._keeps = network, (batch_size, width), keeps
        self._kept: dict[object, Tensor] = {}

    def run(self, samples: Tensor, ids: Tensor, positions: Tensor, fed: Tensor, ranks: Tensor) -> Tensor:
        """The states of all columns of the marked `samples`. The other arguments are (samples, columns).

        A column sees those of its own rank and below, but for any other that has its position.
        """
        device, counts = self._network.device, fed.sum(dim=1, keepdim=True)
        # Fed columns come first. What pads a shorter row is computed and never kept.
        columns = fed.byte().argsort(dim=1, descending=True, stable=True)[:, : int(counts.max())]
        rows, slots = (torch.arange(columns.shape[1]) < counts).nonzero(as_tuple=True)
        places = torch.stack([rows, slots, samples.nonzero()[rows, 0], columns[rows, slots]])
        self._places, self._width = to_device(places, device), fed.shape[1]
        self._samples = slice(None) if samples.all() else rows_of(samples, device)
        ids, positions, ranks, columns = (to_device(each, device) for each in (ids, positions, ranks, columns))
        own_positions, every = positions.gather(1, columns), torch.arange(fed.shape[1], device=device)
        rivals = (own_positions[:, :, None] == positions[:, None]) & (columns[:, :, None] != every)
        sees = (ranks.gather(1, columns)[:, :, None] >= ranks[:, None]) & ~rivals
        states = self._network.body(
            input_ids=ids.gather(1, columns),
            position_ids=own_positions,
            attention_mask=additive(sees[:, None], self._network.dtype),
            cache=self if self._keeps else None,
        )
        return self._merged("states", states[:, None])[:, 0]

    def update(self, keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return self._merged(("keys", layer), keys), self._merged(("values", layer), values)

    def _merged(self, name: object, fresh: Tensor) -> Tensor:
        """From (samples, heads, fed columns, size) to the same for all columns."""
        if name not in self._kept:
            self._kept[name] = fresh.new_zeros(self._size[0], fresh.shape[1], self._size[1], fresh.shape[3])
        rows, slots, samples, columns = self._places
        self._kept[name][samples, :, columns] = fresh[rows, :, slots]
        return self._kept[name][self._samples, :, : self._width]
