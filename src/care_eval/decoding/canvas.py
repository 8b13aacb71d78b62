"""The state of a batch being decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

_MARKS = bytes.maketrans(b"\0\1", b"#.")


@dataclass(frozen=True)
class Canvas:
    """Prompts and the positions generated after them. Prompts are tuples, so nothing can change them."""

    prompts: tuple[tuple[int, ...], ...]
    tokens: Tensor  # (batch, length); 0 where masked
    masked: Tensor  # (batch, length); the only record of what is masked, since a mask's id can be real text

    @classmethod
    def blank(cls, prompts: Sequence[Sequence[int]], length: int) -> Self:
        shape = (len(prompts), length)
        frozen = tuple(tuple(int(token) for token in prompt) for prompt in prompts)
        return cls(frozen, torch.zeros(shape, dtype=torch.long), torch.ones(shape, dtype=torch.bool))

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    @property
    def unfinished(self) -> Tensor:
        """(batch,) True for the samples that still have a mask."""
        return self.masked.any(dim=1)

    def commit(self, where: Tensor, tokens: Tensor) -> Self:
        where = where & self.masked
        return replace(self, tokens=torch.where(where, tokens, self.tokens), masked=self.masked & ~where)

    def remask(self, where: Tensor) -> Self:
        return replace(self, tokens=self.tokens.masked_fill(where, 0), masked=self.masked | where)

    def take(self, rows: Sequence[int]) -> Self:
        index = torch.tensor(rows, dtype=torch.long)
        return type(self)(tuple(self.prompts[row] for row in rows), self.tokens[index], self.masked[index])

    def cut(self, length: int) -> Self:
        return (
            self
            if length == self.length
            else type(self)(self.prompts, self.tokens[:, :length], self.masked[:, :length])
        )

    def line(self, row: int) -> str:
        """`#` for a visible token and `.` for a mask."""
        return self.masked.numpy()[row].tobytes().translate(_MARKS).decode()


def trace_of(canvases: Sequence[Canvas], row: int) -> list[str]:
    """One sample on each of a batch's canvases, until it stays whole."""
    return until_whole([canvas.line(row) for canvas in canvases])


def until_whole(trace: Sequence[str]) -> list[str]:
    lines = list(trace)
    while len(lines) > 1 and "." not in lines[-1] + lines[-2]:
        lines.pop()
    return lines
