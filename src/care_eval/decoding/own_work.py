"""Counting the matrix products that a plug-in runs in torch itself, at two FLOPs a multiply-add."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode_temporarily

_is_models: ContextVar[bool] = ContextVar("is_models", default=False)


def _product(left: int) -> Callable[..., int]:
    """For an operator that has its left factor at this place among its arguments."""
    return lambda *args, out_val, **_: 2 * out_val.numel() * args[left].shape[-1]


def _attention(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> int:
    return 2 * prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _recurrent(rows: Tensor, weights: list[Tensor], *_: Any, **__: Any) -> int:
    return 2 * prod(rows.shape[:-1]) * sum(each.numel() for each in weights if each.dim() == 2)


#: The operators that torch's own counter has no formula for.
_FURTHER: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("matmul", "mv", "dot", "vdot", "_cdist_forward", "_euclidean_dist"), _product(0)),
    **dict.fromkeys(("linear", "linear_dynamic", "_int_mm", "_grouped_mm"), _product(0)),
    **dict.fromkeys(("addmv", "addmv_", "addmm_", "baddbmm_", "_addmm_activation"), _product(1)),
    **dict.fromkeys(("addbmm", "addbmm_"), lambda _, left, right, **__: 2 * left.numel() * right.shape[-1]),
    **dict.fromkeys(("_weight_int8pack_mm", "_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"), _product(0)),
    "linalg_vecdot": lambda left, right, **_: 2 * prod(torch.broadcast_shapes(left.shape, right.shape)),
    "_trilinear": lambda left, weight, *_, **__: 2 * len(left) * weight.numel(),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "mkldnn_rnn_layer": lambda rows, first, second, *_, **__: _recurrent(rows, [first, second]),
    "_cudnn_rnn": _recurrent,
}


@cache
def _kind_of(operator: Any) -> tuple[Callable[..., int] | None, bool]:
    """Its formula if it is a product, and whether it is made of other operators, as `einsum` is."""
    from torch.utils.flop_counter import flop_registry

    packet = operator.overloadpacket
    formula = flop_registry.get(packet) or _FURTHER.get(packet.__name__)
    return formula, operator.namespace == "aten" and operator._can_decompose()


class ProductCounter(TorchDispatchMode):
    """Torch's FlopCounterMode misses products with a vector and attention on a CPU, and hooks every module."""

    flops = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds. `counting` turns it off instead."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_models.get():
            return func(*args, **kwargs)
        formula, has_parts = _kind_of(func)
        if has_parts and formula is None:
            with self:
                return func.decompose(*args, **kwargs)
        result = func(*args, **kwargs)
        if formula is not None:
            self.flops += formula(*args, **kwargs, out_val=result)
        return result


@contextmanager
def counting() -> Iterator[ProductCounter]:
    """A plug-in's code runs within this. Compiled code and fused layers would hide their products, so both are off."""
    with ExitStack() as held:
        held.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            held.enter_context(torch.compiler.set_stance("force_eager"))
        yield held.enter_context(ProductCounter())


@contextmanager
def counted_by_rows() -> Iterator[None]:
    """Our own code runs within this where a plug-in can set it off, and above all the model's head."""
    token = _is_models.set(True)
    # Within the counter, each small operator takes many times as long.
    is_on_top = isinstance(_get_current_dispatch_mode(), ProductCounter)
    try:
        with _pop_mode_temporarily() if is_on_top else nullcontext():
            yield
    finally:
        _is_models.reset(token)


class StartAgain(Exception):
    """A plug-in has multiplied for several samples at once, and from now on will be called for each alone."""
