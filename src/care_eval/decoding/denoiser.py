"""All that decoding knows of a model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas


@dataclass(frozen=True)
class PassContext:
    """What a pass may depend on besides the canvas. A denoiser that reads it is not `cacheable`."""

    step: int
    total_steps: int
    #: If the denoiser `reads_previous`: the last pass that candidates were drawn from, as its hidden
    #: states and the positions that were masked in it.
    previous: tuple[Tensor, Tensor] | None = None


class Denoiser(ABC):
    """Gives logits at chosen positions of a canvas, in two stages so that the head runs only where read."""

    #: Ids from here on have no text and are never drawn. None if the head has no spare rows.
    vocabulary_size: int | None = None
    #: Ids that are never drawn, such as the mask's.
    banned_ids: tuple[int, ...] = ()
    #: Ids that end a text.
    end_ids: tuple[int, ...] = ()
    #: None for a model that has no token for a mask.
    mask_id: int | None = None
    #: Whether `hidden` depends on the canvas alone.
    cacheable: bool = True
    reads_previous: bool = False

    @abstractmethod
    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        """One forward pass: (batch, length, width), where row i predicts generated position i."""

    @abstractmethod
    def head(self, hidden: Tensor) -> Tensor:
        """(rows, width) to (rows, vocabulary) logits, in a tensor that the caller may overwrite."""

    def leave_start_to_chat_template(self) -> None:  # noqa: B027 - most models put nothing before a prompt
        """From now on, prompts bring their own start token."""

    def hide(self, prompt: tuple[int, ...]) -> tuple[int, ...]:
        """What stands for the prompt in the unconditional pass of classifier-free guidance."""
        return () if self.mask_id is None else (self.mask_id,) * len(prompt)


class Blank(Denoiser):
    """Knows nothing and costs nothing: enough to count what a strategy asks for."""

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        return torch.zeros(*canvas.masked.shape, 2)

    def head(self, hidden: Tensor) -> Tensor:
        return hidden.clone()
