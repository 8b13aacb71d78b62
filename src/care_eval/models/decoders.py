"""A decoder that was trained for diffusion, with the caches and the shadow block that its class allows."""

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


class DecoderDenoiser(NetworkDenoiser):
    network: SplitNetwork

    def __init__(self, network: SplitNetwork, framing: Framing) -> None:
        super().__init__(network, framing, opens_attention=True)

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel | None:
        return None if feeding.plain else OpenDecoder(self, blank, feeding)


class OpenDecoder(OpenModel):
    """Decides which columns each pass feeds. A sample's own passes decide it, so that its batch has no say."""

    def __init__(self, denoiser: DecoderDenoiser, blank: Canvas, feeding: Feeding) -> None:
        self._framing, self._feeding = denoiser.framing, feeding
        if feeding.shadow and self._framing.shift:
            raise UserError(f"This model cannot run wino: {SHIFTED_SHADOW}.")
        self._network = denoiser.network
        self._keys: KeptKeys | None = None
        ids = self._framing.lay_out(blank)[0]
        #: The ids that the kept keys were made from.
        self._fed_ids = torch.full_like(ids, -1)
        #: Where each sample's block begins, and how many passes it has had there.
        self._starts, self._passes = torch.full((len(ids),), -1), torch.zeros(len(ids), dtype=torch.long)

    def run(self, canvas: Canvas, samples: Tensor, context: PassContext) -> tuple[Tensor, Rows]:
        ids, real, places = self._framing.lay_out(canvas)
        block = torch.ones_like(canvas.masked) if context.block is None else context.block
        start, size = places[:, :1] + block.byte().argmax(dim=1, keepdim=True), block.sum(dim=1, keepdim=True)
        masked = torch.zeros_like(real).scatter_(1, places, canvas.masked)
        changed = ids != self._fed_ids[samples, : ids.shape[1]]
        fed, attended = self._fed(samples, real, start, start + size, masked, changed)
        self._fed_ids[samples, : ids.shape[1]] = ids.where(fed, self._fed_ids[samples, : ids.shape[1]])

        # A shadow block stands after the last column that its sample attends to.
        end, shadows = attended.sum(dim=1, keepdim=True), size * self._feeding.shadow
        columns = torch.arange(int((end + shadows).max()))
        own, shadow = columns < end, (columns >= end) & (columns < end + shadows)
        within = columns.clamp(max=ids.shape[1] - 1)
        ids, fed = ids[:, within].masked_fill(shadow, self._framing.mask_id), fed[:, within] & own | shadow
        positions = torch.where(shadow, columns - end + start, columns)
        sees = own[:, None] & self._in_sight(positions, start)
        read = places - int(self._framing.shift)
        if self._feeding.shadow:
            blind = shadow[:, :, None] & (positions[:, :, None] == columns)
            sees = (sees & ~blind) | (shadow[:, :, None] & shadow[:, None])
            read = torch.where(block & ~canvas.masked, places - start + end, read)

        states = self._kept(int(shadows.max())).run(samples, ids, positions, fed, sees)
        hidden = states.take_along_dim(to_device(read.clamp(max=len(columns) - 1), states.device)[:, :, None], dim=1)
        return hidden, Rows(fed.numpy().sum(axis=1), (end + shadows).numpy()[:, 0])

    def _fed(
        self, samples: Tensor, real: Tensor, start: Tensor, end: Tensor, masked: Tensor, changed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The columns to feed, and those to attend to. `changed` are those whose kept keys are of another token."""
        number = self._passes[samples] * (self._starts[samples] == start[:, 0])
        self._starts[samples], self._passes[samples] = start[:, 0], number + 1
        columns, cache = torch.arange(real.shape[1]), self._feeding.cache
        if cache == "dkv":
            full, predicted = (number == 1) | (number % self._feeding.refresh == 0), masked
        else:
            full, predicted = (number == 0) | (not cache), (columns >= start) & ((columns < end) | (cache == "prefix"))
        # In a shifted model, a position is predicted by the row before it.
        predicting = predicted.roll(-int(self._framing.shift), dims=1)
        return real & (full[:, None] | predicted | predicting | changed), real

    def _in_sight(self, positions: Tensor, start: Tensor) -> Tensor | bool:
        """(samples, query, key) which positions may attend to which."""
        return True

    def _kept(self, shadows: int) -> KeptKeys:
        if self._keys is None:
            batch_size, width = self._fed_ids.shape
            self._keys = KeptKeys(self._network, batch_size, width + shadows, keeps=bool(self._feeding.cache))
        return self._keys
