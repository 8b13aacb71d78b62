"""What a network takes of its device's memory, and the batch that fits. `python -m benchmarks memory` checks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.procedures import Procedure

# A pass holds the most within an MLP: three of its wide activations, and this many hidden states of each token.
_STATES = 7
# The config of any other network than a diffusion decoder may call its MLP anything, so that is taken to be wide.
_STATES_OF_ANY = 24
# The mask of attention has a number for each pair of tokens, and is made from this many bytes of flags.
_FLAGS = 3
# DiffusionGemma holds a block's logits this many times in float32: its kept drafts, and its head's intermediate ones.
_COPIES_OF_LOGITS = 6

# Larger batches are no faster, and a kill loses one batch.
_LARGEST_BATCH = {"cpu": 16, "mps": 32, "cuda": 64}
# On a CPU the cache takes this much, or half of what the weights take, so that a long canvas costs little more memory.
_CPU_CACHE = 2**28
# A CPU's free memory may be shared with other jobs or capped by a scheduler, so little of it is claimed.
_CPU_BUDGET = 4 * 2**30
_USABLE_SHARE = 0.7
# A cell that shares with no other still returns to a canvas that it has just seen.
_RECENT_CANVASES = 8


class Footprint(NamedTuple):
    """The bytes that a model takes of its device."""

    #: A pass over one sequence works in this much.
    one_pass: int
    #: The cache of passes keeps a state for each generated position.
    state: int = 0
    #: A key-value cache keeps this much of one sequence.
    kept: int = 0
    weights: int = 0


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


def head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def gemma_footprint(config: Any, block_size: int, tokens: int, dtype: torch.dtype, plain: Footprint) -> Footprint:
    """Adds a block's logits to the `plain` one, and the keys and values: a sample's own, and their copy for a pass."""
    layers = (config.per_layer_config[layer] for layer in range(config.num_hidden_layers))
    keys = tokens * sum(layer.num_key_value_heads * layer.head_dim for layer in layers) * dtype.itemsize
    logits = block_size * config.vocab_size * torch.float32.itemsize
    return plain._replace(one_pass=plain.one_pass + _COPIES_OF_LOGITS * logits, kept=4 * keys)


class Fitting(NamedTuple):
    batch_size: int
    cache_bytes: int


@dataclass(frozen=True)
class Memory:
    denoiser: Denoiser
    #: The memory that may be used, and the most of it that the cache of passes may take.
    budget_bytes: int
    most_cached_bytes: int
    #: One prompt takes this much in a pass, for each cached canvas, and for each sequence whose keys are kept.
    pass_bytes: int
    canvas_bytes: int
    kept_bytes: int
    largest_batch: int
    smallest_batch: int = 1

    @classmethod
    def on(cls, device_type: str, free: int, denoiser: Denoiser, footprint: Footprint, length: int) -> Self:
        """For canvases of that `length`, on a device that has `free` bytes left beside the weights."""
        budget = most_cached = int(_USABLE_SHARE * free)
        if device_type == "cpu":
            budget, most_cached = min(budget, _CPU_BUDGET), max(_CPU_CACHE, footprint.weights // 2)
        of_a_prompt = footprint.one_pass, length * footprint.state, footprint.kept
        return cls(denoiser, budget, most_cached, *of_a_prompt, _LARGEST_BATCH[device_type])

    @property
    def _always_keeps_keys(self) -> bool:
        return bool(self.denoiser.block_size and self.kept_bytes)

    def fitting_of(
        self, cells: Sequence[tuple[Procedure, int]], length: int, cache_bytes: int | None = None
    ) -> Fitting:
        """For a batch that goes through these cells, each a procedure with its steps."""
        keeping = [procedure for procedure, _ in cells if procedure.cache or self._always_keeps_keys]
        kept = max((2 if procedure.cfg else 1 for procedure in keeping), default=0)
        # A model that is opened for its batch makes no use of the cache of passes.
        sharing = [steps for procedure, steps in cells if procedure.feeding.plain]
        canvases = _RECENT_CANVASES if sharing else 0
        if len(sharing) > 1:
            # What cells share must outlast one whole cell, which runs up to two passes a step.
            canvases = 2 * max(sharing) + length
        return self.fitting(canvases, cache_bytes, kept)

    def fitting(self, canvases: int, cache_bytes: int | None = None, kept: int = 0) -> Fitting:
        """The largest batch for which the cache can keep that many `canvases` of every prompt.

        `cache_bytes` is the size that a user has given the cache. `kept` sequences a prompt have their keys kept.
        """
        if self._always_keeps_keys:
            canvases, kept = 0, max(kept, 1)
        pass_bytes = self.pass_bytes + kept * self.kept_bytes
        most = self.most_cached_bytes if cache_bytes is None else cache_bytes
        affordable = self.budget_bytes // pass_bytes
        if self.denoiser.cacheable and most and (cached := canvases * self.canvas_bytes):
            affordable = min(self.budget_bytes // (pass_bytes + cached), most // cached)
        size = min(self.largest_batch, max(self.smallest_batch, affordable))
        room = max(0, self.budget_bytes - size * pass_bytes)
        return Fitting(size, min(most, room) if cache_bytes is None else cache_bytes)
