"""All that decoding knows of a model, and how tensors get to its device and back with few waits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from care_eval.decoding.attention import AttentionTap
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.noise import Noise
from care_eval.errors import UserError

# The CPU needs no copy, and Apple's GPUs have neither pinned memory nor float64.
_PLAIN = ("cpu", "mps")


class FlopRates(NamedTuple):
    """A network's matrix products, at two FLOPs a multiply-add."""

    per_query: int
    per_pair: int
    per_head_row: int


class PassRows(NamedTuple):
    """The rows of each sample in one pass, with its prompt and without padding."""

    #: These are sent through the layers.
    query: NDArray[np.int64]
    #: These are attended to, whether kept or fresh.
    key: NDArray[np.int64]
    #: The pass itself turns these into logits. Those that a strategy reads are counted as it reads them.
    head: NDArray[np.int64] | int = 0
    #: These are no rows, but the FLOPs of the products that the model's rates leave out.
    further_flops: NDArray[np.int64] | int = 0


class PassContext(NamedTuple):
    """What a pass may depend on besides the canvas. A denoiser that reads it is not `cacheable`."""

    step: int
    total_steps: int
    #: If the denoiser `reads_previous`: the last pass that candidates were drawn from, as its hidden
    #: states and the positions that were masked in it.
    previous: tuple[Tensor, Tensor] | None = None
    #: (batch, length) the block in hand, for an opened model.
    block: Tensor | None = None
    #: The states begin with this many for the end of the prompt. Where that is shorter, the first ones mean nothing.
    lead: int = 0
    #: A denoiser that `has_attention` leaves the weights among those same positions here.
    tap: AttentionTap | None = None
    #: The whole batch's noise, for an opened model.
    noise: Noise | None = None
    #: Only a *draft* has one: the pass that candidates are drawn from.
    temperature: float | None = None

    def uniform(self, samples: Tensor, length: int) -> Tensor:
        """(samples, length) draws for the model's own use. A draft's differ from those of the step's other passes."""
        noise = self.noise or Noise(0, range(len(samples)))
        return noise.uniform(self.step, "model" if self.temperature is None else "model draft", length)[samples]


@dataclass(frozen=True)
class Feeding:
    """Which rows a strategy has its passes feed. The default is the whole sequence, every time."""

    #: prefix, dual or dkv: which keys and values are kept within a block. Empty for none.
    cache: str = ""
    #: dkv makes a full pass this often.
    refresh: int = 8
    #: WINO's shadow block: each visible token of the block is predicted by a mask that cannot see it.
    shadow: bool = False

    @property
    def plain(self) -> bool:
        return not self.cache and not self.shadow


class OpenModel(ABC):
    """A model that serves one batch, and may keep keys and values from pass to pass."""

    #: Set by a model whose passes run the head on one block and give its logits as states: where the last one's begins.
    start: int | None = None

    @abstractmethod
    def run(self, canvas: Canvas, samples: Tensor, context: PassContext) -> tuple[Tensor, PassRows]:
        """As `Denoiser.hidden`, on the canvas of the batch's marked `samples`.

        A position that was not fed has its state from the last pass that fed it.
        """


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
    #: False for a model that learned to mend random tokens, and is given those in the place of masks.
    has_masks: bool = True
    #: Whether nothing follows a block that holds an end token, so that every strategy stops there.
    stops_at_end: bool = False
    #: Whether `hidden` depends on the canvas alone.
    cacheable: bool = True
    reads_previous: bool = False
    #: Whether `hidden` gives a network's states, and not logits or a stand-in, and whether it can show attention.
    has_states: bool = False
    has_attention: bool = False
    #: None where the FLOPs do not follow from a known shape.
    rates: FlopRates | None = None
    #: In a block-diffusion model a position sees only its own block and the earlier ones. Any other has 0 here.
    block_size: int = 0

    @abstractmethod
    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        """One forward pass: (batch, lead + length, width), where row lead + i predicts generated position i."""

    def head(self, hidden: Tensor) -> Tensor:
        """(rows, width) to (rows, vocabulary) logits that the caller may overwrite. By default the states are those."""
        return hidden.clone()

    def rows(self, canvas: Canvas, context: PassContext) -> PassRows:
        """What `hidden` feeds for this canvas."""
        whole = np.fromiter(map(len, canvas.prompts), np.int64) + canvas.length
        return PassRows(whole, whole)

    def open(self, blank: Canvas, feeding: Feeding) -> OpenModel | None:
        """None if nothing is kept, so that `hidden` serves."""
        if not feeding.plain:
            asked = f"cache={feeding.cache}" if feeding.cache else "wino"
            raise UserError(f"This model cannot run {asked}.")
        return None

    def block_offset(self, prompt: Sequence[int]) -> int:
        """How many positions of the first generated block the prompt takes up."""
        return len(prompt) % self.block_size

    def leave_start_to_chat_template(self) -> None:  # noqa: B027 - most models put nothing before a prompt
        """From now on, prompts bring their own start token."""

    def hide(self, prompt: tuple[int, ...]) -> tuple[int, ...]:
        """What stands for the prompt in the unconditional pass of classifier-free guidance."""
        return () if self.mask_id is None else (self.mask_id,) * len(prompt)


class Blank(Denoiser):
    """Knows nothing and costs nothing: enough to count what a strategy asks for."""

    @classmethod
    def with_blocks_of(cls, model: Denoiser) -> "Blank":
        blank = cls()
        vars(blank).update(block_size=model.block_size, block_offset=model.block_offset)
        return blank

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        return torch.zeros(len(canvas.prompts), context.lead + canvas.length, 2)

    def open(self, blank: Canvas, feeding: Feeding) -> None:
        return None


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """A plain copy would wait for all that the device has yet to do."""
    if device.type in _PLAIN:
        return values.to(device)
    return values.contiguous().pin_memory().to(device, non_blocking=True)


def rows_of(chosen: Tensor, device: torch.device) -> Tensor:
    """An index in the place of a mask, whose size only the device would know."""
    return to_device(chosen.nonzero()[:, 0], device)


def to_host(vectors: Sequence[Tensor]) -> list[Tensor]:
    """Takes one copy, and so one wait. float64 holds every id and every float32."""
    if any(vector.device.type in _PLAIN for vector in vectors):
        return [vector.cpu() for vector in vectors]
    parts = torch.cat([vector.double() for vector in vectors]).cpu().split([len(vector) for vector in vectors])
    return [part.to(vector.dtype) for part, vector in zip(parts, vectors, strict=True)]
