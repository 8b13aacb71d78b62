"""A network as a Denoiser: how a canvas is laid out for it, and its pass over that layout."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Denoiser, PassContext, PassRows, to_device
from care_eval.errors import UserError

if TYPE_CHECKING:
    from care_eval.models.split import Network, SplitNetwork


@dataclass(frozen=True)
class Framing:
    """How a canvas is laid out for one model: `before`, the prompt, the generated positions, `after`."""

    mask_id: int
    pad_id: int
    vocabulary_size: int
    banned_ids: tuple[int, ...]
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    #: Whether output row i predicts token i + 1.
    shift: bool = False
    end_ids: tuple[int, ...] = ()

    def require_context(self, prefix_tokens: int) -> None:
        if self.shift and not self.before and not prefix_tokens:
            raise UserError("This model predicts a token from the one before it. Give it a prefix or a bos_id.")

    def started(self, prompt: tuple[int, ...]) -> tuple[int, ...]:
        """A masked LM keeps its start token under a chat template, which may have given one already."""
        has_start = self.after and prompt[: len(self.before)] == self.before
        return prompt if has_start else (*self.before, *prompt)

    def lay_out(self, canvas: Canvas) -> tuple[Tensor, Tensor, Tensor]:
        """Token ids padded on the right, which of them are real, and each generated position's place."""
        self.require_context(min(len(prompt) for prompt in canvas.prompts))
        blank, real, places = _frame(self, canvas.prompts, canvas.length)
        ids = blank.scatter(1, places, canvas.tokens.masked_fill(canvas.masked, self.mask_id))
        return ids, real.clone(), places.clone()

    def rows(self, canvas: Canvas) -> PassRows:
        whole = _frame(self, canvas.prompts, canvas.length)[1].numpy().sum(axis=1)
        return PassRows(whole, whole)


@lru_cache(maxsize=4)
def _frame(framing: Framing, prompts: tuple[tuple[int, ...], ...], length: int) -> tuple[Tensor, Tensor, Tensor]:
    """The layout of a canvas of masks. A batch keeps its prompts from pass to pass."""
    rows = [[*framing.started(prompt), *[framing.mask_id] * length, *framing.after] for prompt in prompts]
    lengths = torch.tensor([len(row) for row in rows])
    width = int(lengths.max())
    ids = torch.from_numpy(np.array([row + [framing.pad_id] * (width - len(row)) for row in rows], dtype=np.int64))
    starts = lengths - len(framing.after) - length
    return ids, torch.arange(width) < lengths[:, None], starts[:, None] + torch.arange(length)


def with_lead(places: Tensor, lead: int) -> Tensor:
    """(batch, length) columns, after that many columns before them. None goes below the first."""
    if not lead:
        return places
    return torch.cat([places[:, :1] + torch.arange(-lead, 0, device=places.device), places], dim=1).clamp(min=0)


class NetworkDenoiser(Denoiser):
    has_attention = True
    #: Whether its class is causal until it is given a full mask.
    opens_attention = False

    def __init__(self, network: "Network", framing: Framing) -> None:
        self.network, self.framing, self.rates = network, framing, getattr(network, "rates", None)
        self.vocabulary_size, self.banned_ids = framing.vocabulary_size, framing.banned_ids
        self.end_ids, self.mask_id = framing.end_ids, framing.mask_id
        self.has_states = getattr(network, "is_split", True)

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        ids, real, places = (to_device(tensor, self.network.device) for tensor in self.framing.lay_out(canvas))
        inputs = self.inputs(ids, places, canvas, context)
        with context.tap or nullcontext():
            states = self.network.body(**inputs, attention_mask=self._attention_mask(real))
        if context.tap is not None:
            context.tap.keep(with_lead(places, context.lead))
        return states.take_along_dim(with_lead(places - int(self.framing.shift), context.lead)[:, :, None], dim=1)

    def head(self, hidden: Tensor) -> Tensor:
        return self.network.head(hidden)

    def rows(self, canvas: Canvas, context: PassContext) -> PassRows:
        return self.framing.rows(canvas)

    def leave_start_to_chat_template(self) -> None:
        # A masked LM keeps the pair of special tokens round its text.
        self.framing = self.framing if self.framing.after else replace(self.framing, before=())

    def inputs(self, ids: Tensor, places: Tensor, canvas: Canvas, context: PassContext) -> dict[str, Tensor]:
        return {"input_ids": ids}

    def _attention_mask(self, real: Tensor) -> Tensor:
        if not self.opens_attention:
            return real.long()
        # A decoder stays causal under a 2D mask, and eager attention misreads a boolean one. Only columns
        # are blocked: a row with nothing to attend to would give NaN.
        return additive(real[:, None, None, :], self.network.dtype).expand(-1, 1, real.shape[1], -1).contiguous()


def additive(sees: Tensor, dtype: torch.dtype) -> Tensor:
    """An attention mask as it is added to the scores."""
    return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)


class AutoregressiveDenoiser(NetworkDenoiser):
    """Predicts only the first mask. It keeps the keys and values of the batch in hand, so a pass reads one token."""

    network: "SplitNetwork"
    cacheable = False

    def __init__(self, network: "SplitNetwork", framing: Framing, start_id: int) -> None:
        """`start_id` stands before an empty prompt."""
        super().__init__(network, framing)
        self.mask_id, self.end_ids, self._start = None, (), (start_id,)
        self._past: Any = None
        self._attends = torch.empty(0)

    def hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        next_to_write = (torch.arange(canvas.length) >= context.step).expand_as(canvas.masked)
        if context.total_steps != canvas.length or not torch.equal(canvas.masked, next_to_write):
            raise UserError("An autoregressive model writes one token a step. Use the strategy autoregressive.")
        if context.step == 0:
            rows = [(*self.framing.before, *prompt) or self._start for prompt in canvas.prompts]
            width = max(len(row) for row in rows)
            # Padded on the left, so that every row's next token comes last.
            ids = torch.tensor([[self.framing.pad_id] * (width - len(row)) + list(row) for row in rows])
            self._attends = torch.arange(width) >= torch.tensor([[width - len(row)] for row in rows])
            self._past = None
        else:
            ids = canvas.tokens[:, context.step - 1, None]
            self._attends = torch.cat([self._attends, torch.ones_like(ids, dtype=torch.bool)], dim=1)
        positions = (self._attends.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs = {"input_ids": ids, "attention_mask": self._attends.long(), "position_ids": positions}
        states, self._past = self.network.body_with_past(
            self._past, **{name: to_device(tensor, self.network.device) for name, tensor in inputs.items()}
        )
        return states[:, -1:].expand(-1, canvas.length, -1)

    def rows(self, canvas: Canvas, context: PassContext) -> PassRows:
        """These are the rows of the pass that has just run."""
        known = self._attends.numpy().sum(axis=1)
        return PassRows(known.clip(max=1) if context.step else known, known)
