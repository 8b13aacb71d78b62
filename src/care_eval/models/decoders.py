"""A decoder that was trained for diffusion, with the caches and the shadow block that its class allows."""

from typing import NamedTuple

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.costs import Rows
from care_eval.decoding.denoiser import Feeding, OpenModel, PassContext
from care_eval.decoding.transfers import to_device
from care_eval.errors import UserError
from care_eval.models.kept_keys import KeptKeys
from care_eval.models.network import Framing, NetworkDenoiser
from care_eval.models.split import SplitNetwork
from care_eval.study.feeding import SHIFTED_SHADOW


class Sight(NamedTuple):
    """A pass's layout: three arrays of (samples, columns), and three columns of each sample."""

    real: Tensor
    masked: Tensor
    #: Whose kept keys are of another token, or of none.
    changed: Tensor
    prompt_end: Tensor
    #: Of the block in hand.
    start: Tensor
    end: Tensor


class DecoderDenoiser(NetworkDenoiser):
    network: SplitNetwork

    def __init__(self, network: SplitNetwork, framing: Framing) -> None:
        super().__init__(network, framing, opens_attention=True)

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel | None:
        return None if feeding.plain else OpenDecoder(self, blank, feeding)


class OpenDecoder(OpenModel):
    """Decides which columns each pass feeds. A sample's own passes decide it, so that its batch has no say."""

    def __init__(self, denoiser: DecoderDenoiser, blank: Canvas, feeding: Feeding) -> None:
        self._framing, self._feeding, self._network = denoiser.framing, feeding, denoiser.network
        if feeding.shadow and self._framing.shift:
            raise UserError(f"This model cannot run wino: {SHIFTED_SHADOW}.")
        self._keeps = bool(feeding.cache or denoiser.block_size)
        self._keys: KeptKeys | None = None
        #: The ids that the kept keys were made from.
        self._fed_ids = torch.full_like(self._framing.lay_out(blank)[0], -1)
        #: Where each sample's block begins, and how many passes it has had there.
        self._starts, self._passes = torch.full((2, len(self._fed_ids)), -1)

    def run(self, canvas: Canvas, samples: Tensor, context: PassContext) -> tuple[Tensor, Rows]:
        ids, real, places = self._framing.lay_out(canvas)
        block = torch.ones_like(canvas.masked) if context.block is None else context.block
        start, size = places[:, :1] + block.byte().argmax(dim=1, keepdim=True), block.sum(dim=1, keepdim=True)
        masked, known = (
            torch.zeros_like(real).scatter_(1, places, canvas.masked),
            self._fed_ids[samples, : ids.shape[1]],
        )
        fed, attended, ranks = self._choose(
            samples, Sight(real, masked, ids != known, places[:, :1], start, start + size)
        )
        self._fed_ids[samples, : ids.shape[1]] = ids.where(fed, known).masked_fill(~attended, -1)

        # A shadow block stands after the last column that its sample attends to, and padding after that.
        end, shadows = attended.sum(dim=1, keepdim=True), size * self._feeding.shadow
        columns = torch.arange(int((end + shadows).max()))
        own, shadow = columns < end, (columns >= end) & (columns < end + shadows)
        ids, fed, ranks = (each[:, columns.clamp(max=ids.shape[1] - 1)] for each in (ids, fed, ranks))
        ids, fed = ids.masked_fill(shadow, self._framing.mask_id), fed & own | shadow
        positions, ranks = torch.where(shadow, columns - end + start, columns), ranks.where(own, len(columns) + ~shadow)
        read = places - int(self._framing.shift)
        if self._feeding.shadow:
            read = torch.where(block & ~canvas.masked, places - start + end, read)

        if self._keys is None:
            batch_size, width = self._fed_ids.shape
            self._keys = KeptKeys(self._network, batch_size, width + int(shadows.max()), self._keeps)
        states = self._keys.run(samples, ids, positions, fed, ranks)
        hidden = states.take_along_dim(to_device(read.clamp(max=len(columns) - 1), states.device)[:, :, None], dim=1)
        return hidden, Rows(fed.numpy().sum(axis=1), (end + shadows).numpy()[:, 0])

    def _choose(self, samples: Tensor, sight: Sight) -> tuple[Tensor, Tensor, Tensor]:
        """The columns to feed, those to attend to, and their ranks as `KeptKeys` takes them."""
        number = (self._passes[samples] + 1) * (self._starts[samples] == sight.start[:, 0])
        self._starts[samples], self._passes[samples] = sight.start[:, 0], number
        columns, cache = torch.arange(sight.real.shape[1]), self._feeding.cache
        if cache == "dkv":
            full, predicted = (number == 1) | (number % self._feeding.refresh == 0), sight.masked
        else:
            full = (number == 0) | (not cache)
            predicted = (columns >= sight.start) & ((columns < sight.end) | (cache == "prefix"))
        # In a shifted model, a position is predicted by the row before it.
        predicting = predicted.roll(-int(self._framing.shift), dims=1)
        fed = sight.real & (full[:, None] | predicted | predicting | sight.changed)
        return fed, sight.real, torch.zeros_like(fed, dtype=torch.long)
