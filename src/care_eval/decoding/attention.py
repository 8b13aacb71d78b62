"""Reading a network's attention as it runs, which changes none of its results."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from care_eval.errors import UserError

_ARGUMENTS = ("query", "key", "value", "attn_mask")


class AttentionTap(TorchFunctionMode):
    """A network runs within it. The fused kernel never forms the weights, so they are worked out from its inputs."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self._calls: deque[dict[str, Any]] = deque(maxlen=layers)
        #: For each sample of the pass: (query, key) weights, averaged over the heads and the last `layers`.
        self.weights: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is scaled_dot_product_attention:
            self._calls.append({**dict(zip(_ARGUMENTS, args, strict=False)), **(kwargs or {})})
        return func(*args, **(kwargs or {}))

    def keep(self, columns: Tensor) -> None:
        """Call it after the pass, with the (batch, positions) columns of the network's input to keep weights among."""
        if not self._calls:
            raise UserError("This network does not use torch's fused attention, so its attention cannot be read.")
        for row, own in enumerate(columns):
            mean = torch.stack([_mean_weights(call, row) for call in self._calls]).mean(dim=0)
            self.weights.append(mean[own][:, own])
        self._calls.clear()


def _mean_weights(call: Mapping[str, Any], row: int) -> Tensor:
    query, key, mask = call["query"][row].float(), call["key"][row].float(), call.get("attn_mask")
    # Several heads may share their keys.
    key = key.repeat_interleave(len(query) // len(key), dim=0)
    scores = query @ key.mT * (call.get("scale") or query.shape[-1] ** -0.5)
    if mask is not None:
        mask = mask.expand(len(call["query"]), *scores.shape)[row]
        scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(dim=-1).mean(dim=0)
