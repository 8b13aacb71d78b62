"""The only way from a strategy to the model."""

from dataclasses import replace

import torch
from torch import Tensor

from care_eval.decoding.cache import PassCache, canvas_keys
from care_eval.decoding.canvas import MASKED, Canvas
from care_eval.decoding.costs import RowTotals
from care_eval.decoding.denoiser import Denoiser, Feeding, OpenModel, PassContext, rows_of
from care_eval.decoding.prediction import Prediction


class Meter:
    """Runs forward passes and counts them per sample."""

    def __init__(
        self,
        denoiser: Denoiser,
        batch_size: int,
        cache: PassCache | None = None,
        feeding: Feeding | None = None,
        guidance: float = 0,
        untempered: bool = False,
        reuses: bool = False,
    ) -> None:
        """`guidance` adds a pass without the prompt to each. With `reuses`, an unchanged canvas keeps its draft."""
        self.denoiser, self._guidance, self._untempered = denoiser, guidance, untempered
        self._cache = cache if denoiser.cacheable and cache is not None and cache.max_bytes else None
        self._feeding = feeding or Feeding()
        # From the first pass on, each input of a pass has an opened model here.
        self._opened: list[OpenModel | None] = []
        self._reuses = reuses and denoiser.cacheable
        # Each sample's last draft, if anything will read it: its ids and hidden states.
        self._drafted: Tensor | None = None
        self._drafts: list[Tensor] = []
        #: Passes that the algorithm asked for, whether or not the cache had them.
        self.nfe = torch.zeros(batch_size, dtype=torch.long)
        #: The rows of those passes.
        self.work = RowTotals.none(batch_size)
        #: Passes that the model really ran, over all samples.
        self.passes_run = 0

    def run(self, canvas: Canvas, active: Tensor, context: PassContext) -> Prediction:
        """One pass for each `active` sample."""
        drafts = context.temperature is not None
        asked, reusing = active, drafts and self._reuses
        if reusing and self._drafted is not None:
            asked = active & (self._drafted != canvas.ids).any(dim=1)
        states = self._passes(canvas, asked, context) if asked.any() else []
        if states and (reusing or (drafts and self.denoiser.reads_previous)):
            self._keep(canvas, asked, states)
        if reusing:
            states = [kept[rows_of(active, kept.device)] for kept in self._drafts]
        recall = None if self._cache is None or any(self._opened) else (self._cache, canvas)
        weights = () if context.tap is None else context.tap.weights
        start = next((opened.start for opened in self._opened if opened), None)
        return Prediction(
            self.denoiser, states, active, self._guidance, self._untempered, self.work, recall, weights, start
        )

    def _passes(self, canvas: Canvas, asked: Tensor, context: PassContext) -> list[Tensor]:
        inputs, states = [canvas], []
        if self._guidance:
            inputs.append(replace(canvas, prompts=tuple(map(self.denoiser.hide, canvas.prompts))))
        self._opened = self._opened or [self.denoiser.open(each, self._feeding) for each in inputs]
        if not asked.all():
            inputs = [each.take(asked.nonzero()[:, 0].tolist()) for each in inputs]
            context = context if context.block is None else context._replace(block=context.block[asked])
        self.nfe += asked * len(inputs)
        for number, (subset, opened) in enumerate(zip(inputs, self._opened, strict=True)):
            if opened is None:
                # The attention is that of the pass with the prompt.
                own = context._replace(previous=self._previous(number, asked), tap=None if number else context.tap)
                hidden, rows = self._hidden(subset, own), self.denoiser.rows(subset, own)
            else:
                hidden, rows = opened.run(subset, asked, context)
                self.passes_run += len(hidden)
            self.work.count(asked, rows)
            states.append(hidden)
        return states

    def _keep(self, canvas: Canvas, asked: Tensor, states: list[Tensor]) -> None:
        if self._drafted is None:
            self._drafted = torch.full_like(canvas.tokens, -2)
            self._drafts = [hidden.new_zeros(len(asked), *hidden.shape[1:]) for hidden in states]
        self._drafted[asked] = canvas.ids[asked]
        for kept, hidden in zip(self._drafts, states, strict=True):
            kept[rows_of(asked, kept.device)] = hidden

    def _previous(self, number: int, asked: Tensor) -> tuple[Tensor, Tensor] | None:
        if self._drafted is None or not self.denoiser.reads_previous:
            return None
        kept = self._drafts[number]
        return kept[rows_of(asked, kept.device)], self._drafted[asked] == MASKED

    def _hidden(self, canvas: Canvas, context: PassContext) -> Tensor:
        if self._cache is None or context.tap is not None:
            self.passes_run += len(canvas.prompts)
            return self.denoiser.hidden(canvas, context)
        keys = canvas_keys(canvas, context.lead)
        states = {row: state for row, key in enumerate(keys) if (state := self._cache.get(key)) is not None}
        missing = [row for row in range(len(keys)) if row not in states]
        if missing:
            self.passes_run += len(missing)
            computed = self.denoiser.hidden(canvas.take(missing) if states else canvas, context)
            self._cache.put_rows([keys[row] for row in missing], computed)
            if not states:
                return computed
            states.update(zip(missing, computed, strict=True))
        return torch.stack([states[row] for row in range(len(keys))])
