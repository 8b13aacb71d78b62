"""What happened to a sample on its way, by its own steps, so that the rest of its batch leaves no mark."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from torch import Tensor

from care_eval.decoding.canvas import Canvas, until_whole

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
    lines: list[str] = field(default_factory=list)
    #: In the order in which they happened.
    events: list[Event] = field(default_factory=list)
    #: For each event: its token's probability when it was committed, and the score that chose it, or NaN. Not stored.
    reasons: list[tuple[float, float]] = field(default_factory=list, compare=False)

    @property
    def trace(self) -> list[str]:
        return until_whole(self.lines)


class Recorder:
    def __init__(self, rows: Iterable[int] = (), length: int | None = None) -> None:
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
