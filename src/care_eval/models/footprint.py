"""What a network takes of its device's memory, from its shape. `python -m benchmarks memory` counts the real bytes."""

from typing import Any

import torch

from care_eval.models.network import Footprint
from care_eval.models.split import head_size

# A pass holds the most within an MLP: three of its wide activations, and this many hidden states of each token.
_STATES = 7
# The config of any other network than a diffusion decoder may call its MLP anything, so that is taken to be wide.
_STATES_OF_ANY = 24
# The mask of attention has a number for each pair of tokens, and is made from this many bytes of flags.
_FLAGS = 3


def footprint_of(config: Any, kind: str, tokens: int, dtype: torch.dtype, parameters: int = 0) -> Footprint:
    """With a sequence of that many tokens. `kind` is its family's."""
    size = dtype.itemsize
    state, weights = config.hidden_size * size, parameters * size
    if kind != "decoder":
        # An autoregressive model holds each layer's keys and values all the while.
        states = _STATES_OF_ANY + (2 * config.num_hidden_layers if kind == "autoregressive" else 0)
        return Footprint(tokens * states * state, state, 0, weights)
    one_token = 3 * _mlp_width(config) * size + _STATES * state + tokens * (size + _FLAGS)
    keys = config.num_hidden_layers * config.num_key_value_heads * head_size(config) * size
    return Footprint(tokens * one_token, state, tokens * (2 * keys + state), weights)


def _mlp_width(config: Any) -> int:
    """A mixture of experts also copies a token's state for each expert that it goes to."""
    experts = getattr(config, "num_experts_per_tok", 0)
    routed = experts * (config.moe_intermediate_size + config.hidden_size) if experts else 0
    return int(max(config.intermediate_size or 0, routed))
