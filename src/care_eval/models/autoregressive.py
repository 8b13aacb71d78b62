"""An autoregressive model as a Denoiser that predicts only the first mask."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.costs import Rows
from care_eval.decoding.denoiser import Denoiser, PassContext
from care_eval.decoding.transfers import to_device
from care_eval.errors import UserError
from care_eval.models.network import Framing
from care_eval.models.split import SplitNetwork


class AutoregressiveDenoiser(Denoiser):
    """Keeps the keys and values of the batch in hand, so that a pass reads one new token."""

    cacheable = False

    def __init__(self, network: SplitNetwork, framing: Framing, start_id: int | None) -> None:
        """`start_id` stands before an empty prompt."""
        self.network, self.framing, self._start = network, framing, () if start_id is None else (start_id,)
        self.vocabulary_size, self.banned_ids = framing.vocabulary_size, framing.banned_ids
        self.rates = network.rates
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

    def rows(self, canvas: Canvas, context: PassContext) -> Rows:
        """Of the pass that has just run."""
        known = self._attends.numpy().sum(axis=1)
        return Rows(known.clip(max=1) if context.step else known, known)

    def leave_start_to_chat_template(self) -> None:
        self.framing = replace(self.framing, before=())

    def head(self, hidden: Tensor) -> Tensor:
        return self.network.head(hidden)
