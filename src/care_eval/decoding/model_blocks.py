"""The blocks of a block-diffusion model, which decides itself where they begin."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from care_eval.decoding.denoiser import Denoiser
from care_eval.decoding.step import Block, DecodeSettings
from care_eval.errors import UserError


def model_blocks(model: Denoiser, prompts: Sequence[Sequence[int]], settings: DecodeSettings, size: int) -> list[Block]:
    """Of a canvas that is longer than asked for, since cutting the last block short would change its logits.

    A `size` that divides the model's gives parts of its blocks. Each has the steps of a whole one, in the grid's ratio
    of steps to tokens, so that no sample's pace depends on its batch.
    """
    size, length = size or model.block_size, settings.length
    if model.block_size % size:
        raise UserError(f"The model has blocks of {model.block_size}, so `block` must divide that. It is {size}.")
    if settings.steps < (count := -(-length // size)):
        raise UserError(f"{count} blocks of {size} tokens need as many steps, not {settings.steps}. Raise the steps.")
    offsets, places = _offsets(model, prompts)[:, None] % size, torch.arange(length + size - 1)
    firsts = [max(number, number * size * settings.steps // length) for number in range(count + 2)]
    found = []
    for number, (first, after) in enumerate(pairwise(firsts)):
        start = number * size - offsets
        positions = (places >= start) & (places < start + size) & (start < length)
        found.append(Block(positions, start, size, first, after - first))
    return found


def blocks_reached(model: Denoiser, prompts: Sequence[Sequence[int]], starts: Tensor) -> Tensor:
    """(batch,) the model's blocks up to the ones that begin at `starts`."""
    return (starts + _offsets(model, prompts)) // model.block_size + 1


def block_spans(model: Denoiser, prompt: Sequence[int], length: int) -> list[slice]:
    """The generated positions by block; all in one where a model has none."""
    if not model.block_size:
        return [slice(0, length)]
    starts = range(-model.block_offset(prompt), length, model.block_size)
    return [slice(max(0, start), start + model.block_size) for start in starts]


def _offsets(model: Denoiser, prompts: Sequence[Sequence[int]]) -> Tensor:
    return torch.tensor([model.block_offset(prompt) for prompt in prompts])
