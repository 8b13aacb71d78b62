"""Any transformers language model, taken apart into its body and its vocabulary head."""

import copy
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from care_eval.decoding.costs import FlopRates
from care_eval.errors import UserError
from care_eval.models.flops import flop_rates
from care_eval.models.heads import band_if_exact, in_steady_rows


class Network(Protocol):
    """One that also has `rates` gets its FLOPs counted."""

    @property
    def device(self) -> torch.device: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def body(self, **inputs: Any) -> Tensor: ...

    def head(self, hidden: Tensor) -> Tensor: ...


class _Output(BaseModelOutputWithPastAndCrossAttentions):
    # Mixture-of-experts heads pass this on.
    router_logits = None


class _Passthrough(nn.Module):
    def forward(self, *args: Any, inputs_embeds: Tensor, **kwargs: Any) -> _Output:
        return _Output(last_hidden_state=inputs_embeds)


class SplitNetwork:
    """Heads go by many names and may scale their logits, so the head is the model with its body left out."""

    def __init__(self, network: Any) -> None:
        self.network = network
        band_if_exact(network.get_output_embeddings())
        self._bodiless = copy.copy(network)
        self._bodiless._modules = {
            name: _Passthrough() if module is network.base_model else module
            for name, module in network._modules.items()
        }
        if not self._splits():
            self._bodiless = None

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def dtype(self) -> torch.dtype:
        return self.network.dtype

    @property
    def rates(self) -> FlopRates | None:
        return None if self._bodiless is None else flop_rates(self.network)

    def body(self, **inputs: Any) -> Tensor:
        """(batch, length, width) final hidden states; or the logits, for a model that cannot be split."""
        return self._run(**inputs)[0]

    def body_with_past(self, past: Any, **inputs: Any) -> tuple[Tensor, Any]:
        """As `body`, for a decoder that continues from the keys and values in `past`; gives the new ones too."""
        states, output = self._run(**inputs, cache=past, use_cache=True)
        return states, output.cache

    def _run(self, **inputs: Any) -> tuple[Tensor, Any]:
        if self._bodiless is None:
            output = self.network(**inputs)
            return output.logits, output
        output = self.network.base_model(**inputs)
        return output.last_hidden_state, output

    def head(self, hidden: Tensor) -> Tensor:
        """(rows, width) to (rows, vocabulary)."""
        if self._bodiless is None:
            return hidden.clone()
        return in_steady_rows(lambda rows: self._bodiless(inputs_embeds=rows[None]).logits[0], hidden)

    @torch.inference_mode()
    def _splits(self) -> bool:
        ids = torch.arange(4, device=self.device)[None]
        whole = self.network(input_ids=ids).logits[0].float()
        if not whole.isfinite().all():
            raise UserError(f"{self.network.name_or_path} gives NaN or infinite logits. Check its weights.")
        try:
            parts = self.head(self.body(input_ids=ids)[0]).float()
        except (AttributeError, TypeError, ValueError, KeyError):
            return False
        return parts.shape == whole.shape and equal_but_for_rounding(parts, whole, self.dtype)


def equal_but_for_rounding(one: Tensor, other: Tensor, dtype: torch.dtype) -> bool:
    """For logits that were computed in `dtype`. NaN is left for the caller to refuse."""
    tolerance = max(1e-4, 4 * torch.finfo(dtype).eps) * float(other.abs().nan_to_num().max())
    return torch.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True)
