"""The blocks in which a canvas is decoded: a strategy's, or those that a block-diffusion model lays out itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.denoiser import Denoiser
from care_eval.errors import UserError


@dataclass(frozen=True)
class Block:
    """A stretch of the canvas that a strategy decodes as if it were the whole, in its share of the steps."""

    positions: Tensor  # (length,) True within it; (batch, length) where a model's blocks differ between samples
    #: (batch, 1) for a model's block, which may begin in the prompt, below 0.
    start: int | Tensor
    size: int
    first_step: int
    steps: int
    #: The size of its canvas's blocks, which the last one can fall short of.
    full_size: int
    #: A strategy with state keeps it here from step to step.
    memory: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def span(self) -> Tensor:
        """As `positions`, but never with those of earlier blocks."""
        places = torch.arange(self.positions.shape[-1]) - self.start
        return (places >= 0) & (places < self.size)


def blocks_of(
    model: Denoiser, prompts: Sequence[Sequence[int]], length: int, steps: int, size: int, reopening: bool
) -> list[Block]:
    """From left to right. A `size` of 0 gives the model's own blocks, or one block where it has none."""
    if model.block_size:
        return _model_blocks(model, prompts, length, steps, size or model.block_size)
    return _even_blocks(length, steps, min(size or length, length), reopening)


def _even_blocks(length: int, steps: int, size: int, reopening: bool) -> list[Block]:
    """The steps are spread by size. With `reopening`, a block's positions include those of the blocks before it."""
    starts = range(0, length, size)
    if steps < len(starts):
        raise UserError(f"{len(starts)} blocks of {size} tokens need as many steps, not {steps}. Raise one of the two.")
    # One step each, and the rest in proportion to the tokens after each block's first.
    spare, weight = steps - len(starts), length - len(starts)
    firsts = [n + (spare * (start - n) // weight if weight else spare * n // length) for n, start in enumerate(starts)]
    firsts.append(steps)
    owner, within = torch.arange(length) // size, torch.le if reopening else torch.eq
    return [
        Block(within(owner, n), start, min(size, length - start), firsts[n], firsts[n + 1] - firsts[n], size)
        for n, start in enumerate(starts)
    ]


def _model_blocks(model: Denoiser, prompts: Sequence[Sequence[int]], length: int, steps: int, size: int) -> list[Block]:
    """They cover a longer canvas than was asked for, since cutting the last block short would change its logits.

    A `size` that divides the model's gives parts of its blocks. Each has the steps of a whole one, in the grid's ratio
    of steps to tokens, so that no sample's pace depends on its batch.
    """
    if model.block_size % size:
        raise UserError(f"The model has blocks of {model.block_size}, so `block` must divide that. It is {size}.")
    if steps < (count := -(-length // size)):
        raise UserError(f"{count} blocks of {size} tokens need as many steps, not {steps}. Raise the steps.")
    offsets, places = _offsets(model, prompts)[:, None] % size, torch.arange(length + size - 1)
    firsts = [max(number, number * size * steps // length) for number in range(count + 2)]
    found = []
    for number, (first, after) in enumerate(pairwise(firsts)):
        start = number * size - offsets
        positions = (places >= start) & (places < start + size) & (start < length)
        found.append(Block(positions, start, size, first, after - first, size))
    return found


def blocks_reached(model: Denoiser, prompts: Sequence[Sequence[int]], starts: Tensor) -> Tensor:
    """(batch,) the model's blocks up to the ones that begin at `starts`; 0 where it has none."""
    if not model.block_size:
        return torch.zeros_like(starts)
    return (starts + _offsets(model, prompts)) // model.block_size + 1


def block_spans(model: Denoiser, prompt: Sequence[int], length: int) -> list[slice]:
    """The generated positions by block; all in one where a model has none."""
    if not model.block_size:
        return [slice(0, length)]
    starts = range(-model.block_offset(prompt), length, model.block_size)
    return [slice(max(0, start), start + model.block_size) for start in starts]


def _offsets(model: Denoiser, prompts: Sequence[Sequence[int]]) -> Tensor:
    return torch.tensor([model.block_offset(prompt) for prompt in prompts])
