"""`markov`: a perfect denoiser, so that every deviation from the chain is the sampler's."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, Feeding, OpenModel, PassContext
from care_eval.models.chain import Chain

# Once a power of the matrix is this close to its limit, float32 cannot tell higher powers from it.
_MIXED = 1e-9


class MarkovDenoiser(Denoiser):
    """Exact conditionals given the nearest visible word on each side, leaving out the position itself.

    With a word l at distance a on the left and r at distance b on the right, p(x) is proportional to
    P^a[l, x] * P^b[x, r]. A hidden state is the pair of table rows that hold those two factors' logarithms.
    With a `block_size`, counted from the prompt's start, words in later blocks are not seen.
    """

    def __init__(self, chain: Chain, length: int, block_size: int = 0) -> None:
        self.block_size, length = block_size, max(length, block_size)
        powers = [chain.transitions]
        while len(powers) < length and np.abs(powers[-1] / chain.stationary - 1).max() > _MIXED:
            powers.append(powers[-1] @ chain.transitions)
        logs = [np.log(power).astype(np.float32) for power in powers]  # (from, to) at each distance
        self._size, self._reach = len(chain.words), len(powers)
        self.vocabulary_size = self._size
        # The last row of each table stands for "no word on this side".
        self._from_left = _table(logs, np.log(chain.stationary))
        self._from_right = _table([each.T for each in logs], np.zeros(self._size))

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        known = context.lead + 1
        ends = torch.tensor([(-1,) * (known - len(prompt)) + prompt[-known:] for prompt in canvas.prompts])
        # A Sampler may mask the prompt, with the id after the last word's.
        ends = ends.masked_fill(ends >= self._size, -1)
        before, words = ends[:, 0], torch.cat([ends[:, 1:], canvas.ids], dim=1)
        left = self._rows_for_nearest(before, words)
        right = self._rows_for_nearest(torch.full_like(before, -1), words.flip(1)).flip(1)
        if self.block_size:
            starts = torch.tensor([[len(prompt)] for prompt in canvas.prompts])
            places = torch.arange(-context.lead, canvas.length) + starts
            later = torch.where(words < 0, places[:, -1:] + self.block_size, places).roll(-1, dims=1)
            later[:, -1] = places[:, -1] + self.block_size
            unseen = later.flip(1).cummin(dim=1).values.flip(1) // self.block_size > places // self.block_size
            right = right.masked_fill(unseen, self._reach * self._size)
        return torch.stack([left, right], dim=-1).int()

    def head(self, hidden: Tensor) -> Tensor:
        return embedding(hidden[:, 0], self._from_left).add_(embedding(hidden[:, 1], self._from_right))

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel | None:
        """No position sees itself here, so a plain pass gives what a shadow block would."""
        return super().open(blank, replace(feeding, shadow=False))

    def _rows_for_nearest(self, before: Tensor, words: Tensor) -> Tensor:
        """The table row of the nearest word before each position; -1 marks no word."""
        earlier = torch.cat([before[:, None], words[:, :-1]], dim=1)
        places = torch.arange(earlier.shape[1])
        nearest = torch.where(earlier >= 0, places, -1).cummax(dim=1).values
        gap = (places - nearest).clamp(max=self._reach - 1)
        rows = gap * self._size + earlier.gather(1, nearest.clamp(min=0))
        return rows.masked_fill(nearest < 0, self._reach * self._size)


def _table(logs: list[np.ndarray], last_row: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(np.vstack([*logs, last_row], dtype=np.float32)))
