"""The state of a batch being decoded, and the history of the samples that are traced."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypedDict

import torch
from torch import Tensor

MASKED = -1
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
    def ids(self) -> Tensor:
        """The tokens, with MASKED at the masks."""
        return self.tokens.masked_fill(self.masked, MASKED)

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
        if length == self.length:
            return self
        return replace(self, tokens=self.tokens[:, :length], masked=self.masked[:, :length])

    def line(self, row: int) -> str:
        """`#` for a visible token and `.` for a mask."""
        return self.masked.numpy()[row].tobytes().translate(_MARKS).decode()


#: A fill is the commit of the pass that follows a block's last step, or the padding after a stop.
#: An edit has the token that goes, and a commit of its successor follows at once.
Action = Literal["commit", "remask", "fill", "edit"]


class Event(TypedDict):
    #: The line of the trace that first shows it. The last fill comes after all of them.
    step: int
    action: Action
    position: int
    token: int


@dataclass
class History:
    """What happened to a sample on its way, by its own steps, so that the rest of its batch leaves no mark."""

    lines: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    #: For each event: its token's probability when it was committed, and the score that chose it, or NaN. Not stored.
    reasons: list[tuple[float, float]] = field(default_factory=list, compare=False)

    @property
    def trace(self) -> list[str]:
        """The sample after each step, until it stays whole and as it is."""
        lines, changing = list(self.lines), self.events[-1]["step"] + 1 if self.events else 1
        while len(lines) > changing and "." not in lines[-1] + lines[-2]:
            lines.pop()
        return lines


class Recorder:
    def __init__(self, rows: Iterable[int], length: int) -> None:
        """Positions from `length` on are left out."""
        self.histories, self._length = {row: History() for row in rows}, length

    def note(self, action: Action, where: Tensor, tokens: Tensor, *reasons: Tensor) -> None:
        if not self.histories:
            return
        places = where.numpy()[:, : self._length].nonzero()
        columns = (*places, *(values.numpy()[places] for values in (tokens, *reasons)))
        for row, position, token, *why in zip(*(column.tolist() for column in columns), strict=True):
            if (history := self.histories.get(row)) is not None:
                history.events.append(Event(step=len(history.lines), action=action, position=position, token=token))
                history.reasons.append(tuple(why))

    def end_step(self, canvas: Canvas, active: Tensor) -> None:
        is_active = active.tolist()
        for row, history in self.histories.items():
            if is_active[row]:
                history.lines.append(canvas.line(row)[: self._length])
