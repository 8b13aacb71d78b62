"""A decoder in which a position sees its own block and the earlier ones, so that a finished block's keys are final."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Feeding, OpenModel, PassContext
from care_eval.errors import UserError
from care_eval.models.decoders import DecoderDenoiser, OpenDecoder, Sight
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork
from care_eval.study.feeding import OWN_CACHE


class BlockDenoiser(DecoderDenoiser):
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
        blocks = (torch.arange(sight.real.shape[1]) - sight.prompt_end * self._from_prompt_end) // self._size
        attended = blocks <= blocks.gather(1, sight.end - 1)
        first = blocks.where(sight.changed, blocks.gather(1, sight.start)).amin(dim=1, keepdim=True)
        return attended & (blocks >= first.minimum(blocks.gather(1, sight.start))), attended, blocks
