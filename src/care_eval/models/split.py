"""Any transformers language model, taken apart into its body and its vocabulary head, with the FLOPs of each."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from care_eval.decoding.denoiser import FlopRates
from care_eval.errors import UserError
from care_eval.models.memory import head_size

_MIN_ROWS = 16
_COLUMNS_PER_THREAD = 512
#: Networks that use each weight matrix once a row, and attend plainly. The tests hold each to torch's own count.
COUNTED_TYPES = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "gpt2"),
    *("bert", "distilbert", "roberta", "xlm-roberta", "modernbert"),
)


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
        self.network, self.device, self.dtype = network, network.device, network.dtype
        band_if_exact(network.get_output_embeddings())
        self._bodiless = copy.copy(network)
        self._bodiless._modules = {
            name: _Passthrough() if module is network.base_model else module
            for name, module in network._modules.items()
        }
        # The probe runs the two parts.
        self.is_split = True
        self.is_split = self._splits()
        self.rates = flop_rates(network) if self.is_split else None

    def body(self, **inputs: Any) -> Tensor:
        """(batch, length, width) final hidden states; or the logits, for a model that cannot be split."""
        return self._run(**inputs)[0]

    def body_with_past(self, past: Any, **inputs: Any) -> tuple[Tensor, Any]:
        """As `body`, for a decoder that continues from the keys and values in `past`; gives the new ones too."""
        states, output = self._run(**inputs, cache=past, use_cache=True)
        return states, output.cache

    def _run(self, **inputs: Any) -> tuple[Tensor, Any]:
        if not self.is_split:
            output = self.network(**inputs)
            return output.logits, output
        output = self.network.base_model(**inputs)
        return output.last_hidden_state, output

    def head(self, hidden: Tensor) -> Tensor:
        """(rows, width) to (rows, vocabulary)."""
        if not self.is_split:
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
    """Compares logits that were computed in `dtype`. NaN is left for the caller to refuse."""
    tolerance = max(1e-4, 4 * torch.finfo(dtype).eps) * float(other.abs().nan_to_num().max())
    return torch.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True)


def in_steady_rows(head: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """BLAS uses other kernels for a few rows, whose rounding would make a logit depend on the batch."""
    return head(nn.functional.pad(hidden, (0, 0, 0, max(0, _MIN_ROWS - len(hidden)))))[: len(hidden)]


class BandedLinear(nn.Linear):
    """Computes a band of the vocabulary at a time, so that its weights stay in the CPU's cache."""

    def forward(self, input: Tensor) -> Tensor:
        rows, band = input.reshape(-1, self.in_features), _COLUMNS_PER_THREAD * torch.get_num_threads()
        logits = rows.new_empty(len(rows), self.out_features)
        # The last band takes the remainder: a narrow one would get another kernel.
        starts = range(0, max(1, self.out_features - band + 1), band)
        for start, end in zip(starts, [*starts[1:], self.out_features], strict=True):
            weights, out = self.weight[start:end].T, logits[:, start:end]
            if self.bias is None:
                torch.mm(rows, weights, out=out)
            else:
                torch.addmm(self.bias[start:end], rows, weights, out=out)
        return logits.reshape(*input.shape[:-1], self.out_features)


@torch.inference_mode()
def band_if_exact(head: nn.Module | None) -> None:
    """Make a plain head on a CPU a BandedLinear, if this machine's BLAS then gives the same bits."""
    if type(head) is not nn.Linear or head.weight.device.type != "cpu" or head.weight.requires_grad:
        return
    probe = torch.arange(_MIN_ROWS * head.in_features).sin().reshape(_MIN_ROWS, -1).to(head.weight.dtype)
    if torch.equal(head(probe), BandedLinear.forward(head, probe)):  # type: ignore[arg-type]
        head.__class__ = BandedLinear


def flop_rates(network: Any) -> FlopRates | None:
    """None for a kind of transformers model whose products the shapes of its weights may not tell."""
    config, body = network.config, network.base_model
    if config.model_type not in COUNTED_TYPES:
        return None
    attention = 4 * config.num_hidden_layers * config.num_attention_heads * head_size(config)
    experts = getattr(config, "num_experts_per_tok", 0)
    rest = [module for module in network.children() if module is not body]
    return FlopRates(products([body], experts), attention, products(rest))


def products(modules: list[nn.Module], experts: int = 0) -> int:
    """The FLOPs of one row through every weight matrix, and through that many of each stack of experts."""
    layers = (layer for module in modules for layer in module.modules() if not isinstance(layer, nn.Embedding))
    shapes = [weights.shape for layer in layers for weights in layer.parameters(recurse=False) if weights.dim() > 1]
    return sum(2 * shape[-2:].numel() * (experts if len(shape) == 3 else 1) for shape in shapes)
