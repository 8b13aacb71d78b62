"""The host's share of decoding: its time, its calls to the device and its waits for it, with a device that is free.

The device is torch's `meta`, whose tensors have LLaDA's shapes and no data. `python -m benchmarks.host` prints
the figures.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from care_eval.decoding.cache import PassCache
from care_eval.decoding.generation import generate
from care_eval.decoding.noise import Noise
from care_eval.decoding.orders import ByConfidence
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import HighEntropy
from care_eval.decoding.step import DecodeSettings
from care_eval.models.network import Framing, NetworkDenoiser

VOCABULARY, WIDTH, BATCH, PREFIX, LENGTH = 126_464, 4096, 32, 64, 128
STRATEGIES = {"none": Procedure(ByConfidence()), "high_entropy": Procedure(ByConfidence(), HighEntropy(0.15))}
_READS = ("cpu", "item", "tolist", "__bool__", "__int__", "__float__")


class FreeNetwork:
    device, dtype = torch.device("meta"), torch.bfloat16

    def body(self, **inputs: Any) -> Tensor:
        return inputs["input_ids"].new_empty((*inputs["input_ids"].shape, WIDTH), dtype=self.dtype)

    def head(self, hidden: Tensor) -> Tensor:
        return hidden.new_empty((len(hidden), VOCABULARY))


class FreeDevice(TorchFunctionMode):
    """Stops the clock for calls to the device, and makes up what the host reads from it.

    A wait is a read, or a copy to the device that blocks: CUDA ends both by synchronising the stream.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls = self.waits = 0
        self.stopped = 0.0
        self._numbers = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        entered, kwargs, name = time.perf_counter(), kwargs or {}, func.__name__
        given = [each for a in (*args, *kwargs.values()) for each in (a if type(a) in (list, tuple) else [a])]
        there = any(each.is_meta if isinstance(each, Tensor) else each == FreeNetwork.device for each in given)
        if name == "pin_memory":
            func = Tensor.clone
        if not there or name in ("__get__", "__len__"):
            self.stopped += time.perf_counter() - entered
            return func(*args, **kwargs)
        self.calls += 1
        self.waits += name in _READS or (name == "to" and not args[0].is_meta and not kwargs.get("non_blocking"))
        result = self._made_up(args[0], name) if name in _READS else func(*args, **kwargs)
        self.stopped += time.perf_counter() - entered
        return result

    def _made_up(self, tensor: Tensor, name: str) -> Any:
        """Never zero, so that a check of the logits passes."""
        return getattr(torch.rand(tensor.shape, generator=self._numbers).add(1).to(tensor.dtype), name)()


def measure(strategy: Procedure, steps: int = LENGTH) -> dict[str, float]:
    denoiser = NetworkDenoiser(FreeNetwork(), Framing(5, 0, VOCABULARY, (5,)))
    denoiser.opens_attention = True
    prompts = [[10 + row] * PREFIX for row in range(BATCH)]
    settings, noise = DecodeSettings(LENGTH, steps, unmask_temp=0.25), Noise(42, range(BATCH))
    with FreeDevice() as device:
        started = time.perf_counter()
        decoded = generate(denoiser, prompts, strategy, settings, noise, cache=PassCache(2**34))
        seconds = time.perf_counter() - started - device.stopped
    passes = int(decoded.nfe.max())
    return {"ms": 1000 * seconds / passes, "calls": device.calls / passes, "waits": device.waits / steps}


if __name__ == "__main__":
    torch.set_num_threads(1)
    measure(STRATEGIES["high_entropy"], steps=4)
    print(json.dumps({name: measure(strategy) for name, strategy in STRATEGIES.items()}))
