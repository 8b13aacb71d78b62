"""The check at every load that a wrongly loaded diffusion model would fail."""

import torch

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import PassContext
from care_eval.errors import UserError
from care_eval.models.codec import Codec
from care_eval.models.network import NetworkDenoiser

_BEFORE = "They all went to"
_ENDINGS = (" the sea for a long swim", " bed, as it was late at night")


@torch.inference_mode()
def require_bidirectional(denoiser: NetworkDenoiser, codec: Codec, name: str) -> None:
    """The logits at a mask must be finite, and must change with the words after it, within a model's block."""
    prompt, place, logits = codec.encode(_BEFORE)[:4], 0, []
    if denoiser.block_size:
        # A shifted model predicts a block's first position from the block before.
        place = int(denoiser.framing.shift)
        prompt += prompt[-1:] * (-denoiser.block_offset(prompt) % denoiser.block_size)
    for ending in _ENDINGS:
        tokens = torch.tensor([[*prompt[:place], 0, *codec.encode(ending)[:3]]])
        canvas = Canvas.blank([prompt], tokens.shape[1]).commit(torch.arange(tokens.shape[1])[None] != place, tokens)
        logits.append(denoiser.head(denoiser.hidden(canvas, PassContext(0, 1))[:, place]).float())
    if not torch.cat(logits).isfinite().all():
        raise UserError(f"{name} gives NaN or infinite logits. Check its weights, or set its dtype to float32.")
    if 0 < denoiser.block_size <= place + 1:
        return
    first, second = (row - row.mean() for row in logits)
    if (first - second).norm() <= max(1e-5, torch.finfo(denoiser.network.dtype).eps) * first.norm():
        raise UserError(
            f"{name} ignores the words after a mask, so its attention is not bidirectional. "
            "Check its family and its config.json."
        )
