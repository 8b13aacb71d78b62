"""A decoder that was trained for diffusion, whose passes can feed some columns and keep the keys of the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Feeding, OpenModel, PassContext, PassRows, rows_of, to_device
from care_eval.errors import UserError
from care_eval.models.network import Framing, NetworkDenoiser, additive, with_lead
from care_eval.models.split import SplitNetwork
from care_eval.study.feeding import OWN_CACHE, SHIFTED_SHADOW


class Sight(NamedTuple):
    """A pass's layout: three arrays of (samples, columns), and three columns of each sample."""

    real: Tensor
    masked: Tensor
    #: These columns' kept keys are of another token, or of none.
    changed: Tensor
    prompt_end: Tensor
    #: The block in hand lies between these two.
    start: Tensor
    end: Tensor


class DecoderDenoiser(NetworkDenoiser):
    network: SplitNetwork
    opens_attention = True

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel | None:
        return None if feeding.plain else OpenDecoder(self, blank, feeding)


class OpenDecoder(OpenModel):
    """Decides which columns each pass feeds. A sample's own passes decide it, so that its batch has no say.

    Fast-dLLM at commit 24cc59e also takes a second pass over a block that its first pass has filled.
    """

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

    def run(self, canvas: Canvas, samples: Tensor, context: PassContext) -> tuple[Tensor, PassRows]:
        ids, real, places = self._framing.lay_out(canvas)
        block = torch.ones_like(canvas.masked) if context.block is None else context.block
        start, size = places[:, :1] + block.byte().argmax(dim=1, keepdim=True), block.sum(dim=1, keepdim=True)
        masked = torch.zeros_like(real).scatter_(1, places, canvas.masked)
        known = self._fed_ids[samples, : ids.shape[1]]
        sight = Sight(real, masked, ids != known, places[:, :1], start, start + size)
        fed, attended, ranks = self._choose(samples, sight)
        self._fed_ids[samples, : ids.shape[1]] = ids.where(fed, known).masked_fill(~attended, -1)

        # A shadow block stands after the last column that its sample attends to, and padding after that.
        end, shadows = attended.sum(dim=1, keepdim=True), size if self._feeding.shadow else torch.zeros_like(size)
        columns = torch.arange(int((end + shadows).max()))
        own, shadow = columns < end, (columns >= end) & (columns < end + shadows)
        ids, fed, ranks = (each[:, columns.clamp(max=ids.shape[1] - 1)] for each in (ids, fed, ranks))
        ids, fed = ids.masked_fill(shadow, self._framing.mask_id), fed & own | shadow
        positions, ranks = torch.where(shadow, columns - end + start, columns), ranks.where(own, len(columns) + ~shadow)
        read = places - int(self._framing.shift)
        if self._feeding.shadow:
            read = torch.where(block & ~canvas.masked, places - start + end, read)
        read = with_lead(read, context.lead)

        if self._keys is None:
            batch_size, width = self._fed_ids.shape
            self._keys = KeptKeys(self._network, batch_size, width + int(shadows.max()), self._keeps)
        states = self._keys.run(samples, ids, positions, fed, ranks)
        hidden = states.take_along_dim(to_device(read.clamp(max=len(columns) - 1), states.device)[:, :, None], dim=1)
        return hidden, PassRows(fed.numpy().sum(axis=1), (end + shadows).numpy()[:, 0])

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


class BlockDenoiser(DecoderDenoiser):
    """A position sees its own block and the earlier ones, so a finished block's keys are final.

    The prompt is fed with the first pass, and a finished block with the next one's first, so no pass only writes keys.
    Departures: SDAR's script has top_k=1, which makes every greedy confidence 1. Fast-dLLM v2 does not feed a block's
    masks in its first pass, and has an approximate use_block_cache. dLLM shortens a last block that passes the end.
    """

    # A pass feeds only some of the rows.
    has_attention = False

    def __init__(self, network: SplitNetwork, framing: Framing, block_size: int, from_prompt_end: bool = False) -> None:
        """Blocks are counted from position 0, unless `from_prompt_end`."""
        # Masks complete a canvas's last block. No pass feeds those beyond it.
        super().__init__(network, replace(framing, after=(framing.mask_id,) * (block_size - 1)))
        self.block_size, self.from_prompt_end = block_size, from_prompt_end

    def block_offset(self, prompt: Sequence[int]) -> int:
        return 0 if self.from_prompt_end else (len(self.framing.before) + len(prompt)) % self.block_size

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        return self.open(canvas, Feeding()).run(canvas, torch.ones(len(canvas.prompts), dtype=torch.bool), context)[0]

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel:
        if feeding.cache:
            raise UserError(f"This model cannot run cache={feeding.cache}: {OWN_CACHE}.")
        return _OpenBlocks(self, blank, feeding)

    def leave_start_to_chat_template(self) -> None:
        self.framing = replace(self.framing, before=())


class _OpenBlocks(OpenDecoder):
    """Feeds the block in hand and, with it, any earlier one whose keys are not those of its final tokens."""

    def __init__(self, denoiser: BlockDenoiser, blank: Canvas, feeding: Feeding) -> None:
        super().__init__(denoiser, blank, feeding)
        self._size, self._from_prompt_end = denoiser.block_size, denoiser.from_prompt_end

    def _choose(self, samples: Tensor, sight: Sight) -> tuple[Tensor, Tensor, Tensor]:
        origin = sight.prompt_end if self._from_prompt_end else torch.zeros_like(sight.prompt_end)
        blocks = (torch.arange(sight.real.shape[1]) - origin) // self._size
        attended = blocks <= blocks.gather(1, sight.end - 1)
        first = blocks.where(sight.changed, blocks.gather(1, sight.start)).amin(dim=1, keepdim=True)
        return attended & (blocks >= first.minimum(blocks.gather(1, sight.start))), attended, blocks


class KeptKeys(Cache):
    """Each column's keys, values and final state, from the last pass that fed it.

    Fresh rows are written in place: transformers' own caches append, which copies all the rest at every pass.
    """

    def __init__(self, network: SplitNetwork, batch_size: int, width: int, keeps: bool) -> None:
        """Unless it `keeps`, every pass must feed all of its columns."""
        super().__init__(layers=[])
        self._network, self._size, self._keeps = network, (batch_size, width), keeps
        self._kept: dict[object, Tensor] = {}

    def run(self, samples: Tensor, ids: Tensor, positions: Tensor, fed: Tensor, ranks: Tensor) -> Tensor:
        """The states of all columns of the marked `samples`. The other arguments are (samples, columns).

        A column sees those of its own rank and below, but for any other that has its position.
        """
        device, counts = self._network.device, fed.sum(dim=1, keepdim=True)
        # Fed columns come first. What pads a shorter row is computed and never kept.
        columns = fed.byte().argsort(dim=1, descending=True, stable=True)[:, : int(counts.max())]
        rows, slots = (torch.arange(columns.shape[1]) < counts).nonzero(as_tuple=True)
        places = torch.stack([rows, slots, samples.nonzero()[rows, 0], columns[rows, slots]])
        self._places, self._width = to_device(places, device), fed.shape[1]
        self._samples = slice(None) if samples.all() else rows_of(samples, device)
        ids, positions, ranks, columns = (to_device(each, device) for each in (ids, positions, ranks, columns))
        own_positions, every = positions.gather(1, columns), torch.arange(fed.shape[1], device=device)
        rivals = (own_positions[:, :, None] == positions[:, None]) & (columns[:, :, None] != every)
        sees = (ranks.gather(1, columns)[:, :, None] >= ranks[:, None]) & ~rivals
        states = self._network.body(
            input_ids=ids.gather(1, columns),
            position_ids=own_positions,
            attention_mask=additive(sees[:, None], self._network.dtype),
            cache=self if self._keeps else None,
        )
        return self._merged("states", states[:, None])[:, 0]

    def update(self, keys: Tensor, values: Tensor, layer: int, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return self._merged(("keys", layer), keys), self._merged(("values", layer), values)

    def _merged(self, name: object, fresh: Tensor) -> Tensor:
        """From (samples, heads, fed columns, size) to the same for all columns."""
        if name not in self._kept:
            self._kept[name] = fresh.new_zeros(self._size[0], fresh.shape[1], self._size[1], fresh.shape[3])
        rows, slots, samples, columns = self._places
        self._kept[name][samples, :, columns] = fresh[rows, :, slots]
        return self._kept[name][self._samples, :, : self._width]
