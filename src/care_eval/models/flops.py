"""The FLOPs that a row costs a network, from the shapes of its weights."""

from typing import Any

from torch import nn

from care_eval.decoding.costs import FlopRates

#: Networks that use each weight matrix once a row, and attend plainly. The tests hold each to torch's own count.
COUNTED_TYPES = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "gpt2"),
    *("bert", "distilbert", "roberta", "xlm-roberta", "modernbert"),
)


def flop_rates(network: Any) -> FlopRates | None:
    """Of a transformers language model. None for a kind whose products the shapes may not tell."""
    config, body = network.config, network.base_model
    if config.model_type not in COUNTED_TYPES:
        return None
    attention = 4 * config.num_hidden_layers * config.num_attention_heads * _head_size(config)
    experts = getattr(config, "num_experts_per_tok", 0)
    rest = [module for module in network.children() if module is not body]
    return FlopRates(products([body], experts), attention, products(rest))


def products(modules: list[nn.Module], experts: int = 0) -> int:
    """The FLOPs of one row through every weight matrix, and through that many of each stack of experts."""
    layers = (layer for module in modules for layer in module.modules() if not isinstance(layer, nn.Embedding))
    shapes = [weights.shape for layer in layers for weights in layer.parameters(recurse=False) if weights.dim() > 1]
    return sum(2 * shape[-2:].numel() * (experts if len(shape) == 3 else 1) for shape in shapes)


def kept_width(config: Any) -> int:
    """The numbers that a decoder's cache keeps of one token: each layer's key and value, and the final state."""
    return 2 * config.num_hidden_layers * config.num_key_value_heads * _head_size(config) + config.hidden_size


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
