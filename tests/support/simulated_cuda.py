"""A second device on a machine without one: tensors say that they are on CUDA, and mixing them with the host's raises.

The sums are still the CPU's. A tensor is on the device if its storage is marked, so views and parameters follow it.
"""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

NAME = "Simulated H100"
CUDA = torch.device("cuda", 0)
#: On the PYTHONPATH, this gives the device to every process that has CUDA_VISIBLE_DEVICES and imports torch.
SITE = Path(__file__).with_name("cuda_site")

_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# These take their arguments from any device.
_CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as", "reshape_as"}


def on_device(tensor):
    return not tensor.is_meta and getattr(tensor.untyped_storage(), "on_device", False)


def _marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor) and not tensor.is_meta:
            tensor.untyped_storage().on_device = True
    return result


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class SimulatedCuda(TorchFunctionMode):
    def __init__(self, gigabytes=80, bfloat16=True):
        super().__init__()
        self.bytes, self.bfloat16 = int(gigabytes * 1e9), bfloat16
        #: How many calls have run on the device.
        self.calls = 0
        #: Once set, every call on the device raises it, as after a device-side assert.
        self.fault = None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            asked = getattr(func.__self__, "__name__", "")
            return answers[asked] if asked in answers and on_device(args[0]) else func(*args)
        if name == "pin_memory":
            return args[0]
        kwargs.pop("pin_memory", None)
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)

        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        there = any(map(on_device, tensors))
        if kwargs.get("device") is not None:
            there = _is_cuda(kwargs["device"])
            kwargs["device"] = "cpu" if there else kwargs["device"]
            return self._run(func, args, kwargs, there, fresh=name in ("as_tensor", "asarray"))
        if not there or name in _CROSSING:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        # The host may index a device tensor, and a number may come from anywhere.
        free = {id(leaf) for leaf in tree_leaves(args[1])} if name in _INDEXING and on_device(args[0]) else ()
        indexed = name in _INDEXING and not on_device(args[0]) and not any(t.ndim for t in tensors if on_device(t))
        if indexed:
            return func(*args, **kwargs)
        if any(t.ndim and not t.is_meta and not on_device(t) and id(t) not in free for t in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu.")
        return self._run(func, args, kwargs, there)

    def _run(self, func, args, kwargs, there, fresh=False):
        if there and self.fault:
            raise RuntimeError(self.fault)
        self.calls += there
        try:
            result = func(*args, **kwargs)
        except IndexError:
            if there and isinstance(args[-1], Tensor):
                self.fault = "CUDA error: device-side assert triggered"
                raise RuntimeError(self.fault) from None
            raise
        result = result.clone() if fresh else result
        return _marked(result) if there else result

    def _move(self, name, tensor, *args, **kwargs):
        copy = kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = CUDA if on_device(args[0]) else args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        there = on_device(tensor) if device is None else _is_cuda(device)
        options = {"dtype": dtype, "copy": copy or there != on_device(tensor)}
        return self._run(tensor.to, (), options | {"device": "cpu" if there and device else device}, there)

    def patches(self):
        memory_bus = {"memory_clock_rate": 2_619_000, "memory_bus_width": 5120}
        properties = SimpleNamespace(name=NAME, total_memory=self.bytes, major=9, minor=0, **memory_bus)
        answers = {
            "is_available": True,
            "is_initialized": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_name": NAME,
            "get_device_capability": (9, 0),
            "get_device_properties": properties,
            "is_bf16_supported": self.bfloat16,
            "is_current_stream_capturing": False,
            "mem_get_info": (self.bytes, self.bytes),
            "get_rng_state": torch.zeros(16, dtype=torch.uint8),
            "memory_allocated": 0,
            "memory_reserved": 0,
            **dict.fromkeys(("set_device", "empty_cache", "manual_seed", "manual_seed_all", "synchronize")),
        }
        yield from (patch.object(torch.cuda, name, lambda *_, a=answer, **__: a) for name, answer in answers.items())
        # A mode holds for one thread, and transformers would load weights in others.
        yield patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1")


@contextmanager
def simulated_cuda(**options):
    with ExitStack() as stack:
        mode = SimulatedCuda(**options)
        for change in mode.patches():
            stack.enter_context(change)
        yield stack.enter_context(mode)


def with_cuda(environment=os.environ):
    """An environment whose jobs have the device, if they are given a GPU."""
    paths = [SITE, Path(__file__).parents[1], *filter(None, [environment.get("PYTHONPATH")])]
    return {**environment, "PYTHONPATH": os.pathsep.join(map(str, paths))}
