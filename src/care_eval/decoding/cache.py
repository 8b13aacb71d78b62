"""Hidden states of the canvases seen lately, and the draws made from them, so that neither is computed twice."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas

CanvasKey = tuple[Hashable, bytes]

# What Python and torch spend on an entry besides its data, roughly.
_ENTRY_OVERHEAD = 1024


def canvas_keys(canvas: Canvas, lead: int = 0) -> list[CanvasKey]:
    rows = canvas.ids.to(torch.int32).numpy()
    return [((prompt, lead), row.tobytes()) for prompt, row in zip(canvas.prompts, rows, strict=True)]


def reading_key(canvas: Canvas, settings: Hashable, *arrays: Tensor) -> CanvasKey:
    """The key of something read from a whole batch's pass, which depends on `settings` and `arrays` besides."""
    digest = blake2b(digest_size=32)
    for array in (canvas.tokens, canvas.masked, *arrays):
        digest.update(array.numpy().tobytes())
    return (canvas.prompts, settings), digest.digest()


@dataclass
class _Batch:
    """Entries that are rows of one tensor, whose memory is freed with the last of them."""

    entries: int
    bytes: int


class PassCache:
    """Bounded in bytes; the least recently used entry goes first. Serves one denoiser."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self._states: OrderedDict[CanvasKey, tuple[Tensor, _Batch]] = OrderedDict()

    def get(self, key: CanvasKey) -> Tensor | None:
        if (entry := self._states.get(key)) is None:
            return None
        self._states.move_to_end(key)
        return entry[0]

    def put(self, key: CanvasKey, state: Tensor) -> None:
        self.put_rows([key], state[None])

    def put_rows(self, keys: Sequence[CanvasKey], states: Tensor) -> None:
        # A view would keep whatever it is part of alive, outside the bound.
        rows = {key: row for key, row in zip(keys, states.clone(), strict=True) if key not in self._states}
        batch = _Batch(len(rows), states.nbytes + sum(len(key[1]) + _ENTRY_OVERHEAD for key in rows))
        self._states.update((key, (row, batch)) for key, row in rows.items())
        self.bytes += batch.bytes if rows else 0
        while self.bytes > self.max_bytes:
            oldest = self._states.popitem(last=False)[1][1]
            oldest.entries -= 1
            self.bytes -= 0 if oldest.entries else oldest.bytes
