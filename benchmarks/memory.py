"""The batch that a job takes on a GPU of 80 GB, and the bytes that decoding it really holds.

The networks have their real shapes on torch's `meta` device, whose tensors have sizes and no data.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import transformers
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.caches import first_steps
from benchmarks.gpu import LLADA_8B
from benchmarks.host import FreeDevice
from benchmarks.timing import Row
from care_eval.models.decoders import BlockDenoiser, DecoderDenoiser
from care_eval.models.memory import Memory, footprint_of
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork
from care_eval.strategies.building import procedure_of
from care_eval.study.strategies import parse_strategy

CARD_BYTES, PROMPT, LENGTH = 80e9, 1000, 1024
# The first pass feeds the most rows, and from the second on the one before is still held.
_STEPS = 3
SDAR_8B: dict[str, Any] = LLADA_8B | {"num_hidden_layers": 36, "num_key_value_heads": 8, "vocab_size": 151936}


class HeldBytes(TorchDispatchMode):
    """Follows each block of memory that an operation returns on `meta`, until it is freed."""

    def __init__(self) -> None:
        super().__init__()
        self.now = self.peak = 0
        self._seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # What is first seen as an argument, such as a weight, was there before.
        self._seen.update(_storages(args))
        result = func(*args, **(kwargs or {}))
        for storage in _storages(result if isinstance(result, tuple | list) else [result]):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.now += size
        self.peak = max(self.peak, self.now)


def _storages(values: Any) -> list[torch.UntypedStorage]:
    return [each.untyped_storage() for each in values if isinstance(each, Tensor) and each.is_meta]


class FusedAttention(FreeDevice):
    """A GPU's fused attention holds only its result, while `meta` would form all of the scores."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is scaled_dot_product_attention:
            return torch.empty_like(args[0])
        return super().__torch_function__(func, types, args, kwargs)


class Fit(NamedTuple):
    batch_size: int
    #: Both are in bytes, besides the weights.
    reserved: int
    held: int
    weights: int


def fit(config: Any, strategy: str, block_size: int = 0, prompt: int = PROMPT, length: int = LENGTH) -> Fit:
    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    weights, framing = 2 * network.num_parameters(), Framing(5, 0, config.vocab_size, (5,))
    # Its probe compares logits, and there are none.
    with patch.object(SplitNetwork, "_splits"):
        split = SplitNetwork(network)
    denoiser = BlockDenoiser(split, framing, block_size) if block_size else DecoderDenoiser(split, framing)
    footprint = footprint_of(config, "decoder", prompt + length, torch.bfloat16)
    memory = Memory.on("cuda", int(CARD_BYTES) - weights, denoiser, footprint, length)
    size = memory.fitting_of([(procedure_of(parse_strategy(strategy)), length)], length).batch_size
    with FusedAttention(), HeldBytes() as held:
        first_steps(denoiser, [[7] * prompt] * size, length, strategy, _STEPS)
    return Fit(size, size * (footprint.one_pass + footprint.kept), held.peak, weights)


def rows() -> Iterator[Row]:
    models = {
        "`sdar-8b`": (transformers.Qwen3Config(**SDAR_8B, use_cache=False), "none", 4),
        "LLaDA-8B with `dual`": (transformers.LlamaConfig(**LLADA_8B, use_cache=False), "none:block=32,cache=dual", 0),
    }
    for name, model in models.items():
        size, reserved, held, weights = fit(*model)
        measured = f"{reserved / 1e9:.1f} GB reserved, {held / 1e9:.1f} held, beside {weights / 1e9:.1f} of weights"
        yield Row(f"The batch of {name} at {PROMPT:,} + {LENGTH:,} tokens on 80 GB", measured, str(size))
