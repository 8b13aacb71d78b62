"""Refusing a strategy's writes to what it is shown, which its author would take for a method without effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from care_eval.plugins.files import PluginFile

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ADVICE = {
    "logits": "Tokens are drawn from the model's own. To work on them, take `logits.clone()`; "
    "to change the draw, change them in a RemaskingSampler's `step`",
    "history": "The sequence changes only by the mask that it returns. To work on it, take `history[-1].clone()`, "
    "or `list(history)`",
    "self.candidates": "An order chooses only where they are committed. To work on them, take a `.clone()` under "
    "another name; to change the tokens, change the logits in a RemaskingSampler's `step`",
}


def counting_writes(values: Tensor, device: torch.device) -> Tensor:
    """A tensor that was made in inference mode has no count of the writes to it and to its views."""
    if not values.is_inference() and values.device == device:
        return values
    with torch.inference_mode(False):
        return values.to(device, copy=True)


@contextmanager
def unwritten(file: PluginFile, instance: Any, history: list[Tensor], logits: Tensor | None = None) -> Iterator[None]:
    own = {} if instance is None else vars(instance)
    candidates = own.get("_given", {}).get("candidates")
    assigned, shown = own.get("candidates"), list(history)

    def states() -> dict[str, object]:
        return {
            "logits": _state(logits),
            "history": [list(map(id, history)), [each._version for each in shown], [*map(_state, shown[-1:])]],
            "self.candidates": [_state(candidates), candidates is None or own.get("candidates") is assigned],
        }

    before = states()
    yield
    for name, state in states().items():
        if state != before[name]:
            raise file.fault(f"wrote to `{name}`, which has no effect. {_ADVICE[name]}")


def _state(values: Tensor | None) -> tuple[int, int] | None:
    """The count misses a write through NumPy or `.data`, which the sum of the bits shows."""
    if values is None:
        return None
    bits = values.view(_INTEGERS[values.element_size()])
    return values._version, int(bits.sum(dtype=bits.dtype))
