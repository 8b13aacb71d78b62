"""Hidden states of the canvases seen lately, and the draws made from them, so that neither is computed twice."""

from collections import OrderedDict
from collections.abc import Hashable
from hashlib import blake2b

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas

CanvasKey = tuple[Hashable, bytes]

# What Python and torch spend on an entry besides its data, roughly.
_ENTRY_OVERHEAD = 1024


def canvas_keys(canvas: Canvas) -> list[CanvasKey]:
    rows = canvas.tokens.masked_fill(canvas.masked, -1).to(torch.int32).numpy()
    return [(prompt, row.tobytes()) for prompt, row in zip(canvas.prompts, rows, strict=True)]


def reading_key(canvas: Canvas, settings: Hashable, *arrays: Tensor) -> CanvasKey:
    """For something read from a whole batch's pass, which depends on `settings` and `arrays` besides."""
    digest = blake2b(digest_size=32)
    for array in (canvas.tokens, canvas.masked, *arrays):
        digest.update(array.numpy().tobytes())
    return (canvas.prompts, settings), digest.digest()


class PassCache:
    """Bounded in bytes; the least recently used entry goes first. Serves one denoiser."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self._states: OrderedDict[CanvasKey, Tensor] = OrderedDict()

    def get(self, key: CanvasKey) -> Tensor | None:
        state = self._states.get(key)
        if state is not None:
            self._states.move_to_end(key)
        return state

    def put(self, key: CanvasKey, state: Tensor) -> None:
        if key in self._states:
            return
        # A view would keep its whole batch alive, outside the bound.
        self._states[key] = state.clone()
        self.bytes += _size(key, state)
        while self.bytes > self.max_bytes:
            self.bytes -= _size(*self._states.popitem(last=False))


def _size(key: CanvasKey, state: Tensor) -> int:
    return state.nbytes + len(key[1]) + _ENTRY_OVERHEAD
