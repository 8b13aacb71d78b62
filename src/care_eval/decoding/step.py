"""What a strategy sees of one step."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.blocks import Block
from care_eval.decoding.canvas import Action, Canvas, Recorder
from care_eval.decoding.denoiser import PassContext
from care_eval.decoding.meter import Meter
from care_eval.decoding.noise import Noise
from care_eval.decoding.prediction import Candidates, Prediction, Statistic
from care_eval.decoding.sampling import Shaping
from care_eval.errors import UserError

_NO_TOKEN = -1
Ids = tuple[int, ...]


@dataclass(frozen=True)
class DecodeSettings:
    length: int
    steps: int
    unmask_temp: float = 0.0
    token_temp: float = 1.0

    def __post_init__(self) -> None:
        for name, least in (("length", 1), ("steps", 1), ("unmask_temp", 0), ("token_temp", 0)):
            if not least <= getattr(self, name) < float("inf"):
                raise UserError(f"{name} must be finite and at least {least}, not {getattr(self, name)}.")

    def shaping(self, top_p: float = 1, at_most: bool = False) -> Shaping:
        """Every draw of a token takes this, with the nucleus of its strategy if that has one."""
        return Shaping(self.token_temp, top_p, at_most)


class Step:
    """One batch's state, which the loop moves from step to step."""

    block: Block
    #: The step's number within its block.
    index: int
    #: (batch,) the samples that are still being decoded. The others cost nothing and stay as they are.
    active: Tensor
    #: (batch, length) the block's tokens that were visible when the step began.
    earlier: Tensor
    #: Pass A: the prediction for the canvas as the step found it.
    draft: Prediction

    def __init__(
        self, settings: DecodeSettings, blank: Canvas, meter: Meter, noise: Noise, traced: Iterable[int], deferred: Ids
    ) -> None:
        """Candidates among the `deferred` ids have confidence 0."""
        self.settings, self.canvas, self.meter, self.noise, self.deferred_ids = settings, blank, meter, noise, deferred
        self.recorder = Recorder(traced, settings.length)
        #: As `memory`, but kept from block to block too.
        self.lasting: dict[Any, Any] = {}
        #: (batch, length) each token's probability when it was committed; 0 at a mask.
        self.confidence = torch.zeros(blank.tokens.shape, dtype=torch.float64)
        #: Each sample's counts. An edit replaces a token with no mask in between. A recommit fills a position that
        #: was remasked, and a restore gives it the same token back.
        counts = torch.zeros(5, len(blank.prompts), dtype=torch.long)
        self.steps_used, self.remasks, self.edits, self.recommits, self.restores = counts
        #: (batch,) where the last block that each sample worked on begins.
        self.reached = torch.zeros_like(self.edits)
        self._scores = torch.full_like(self.confidence, torch.nan)
        self._going = torch.ones_like(self.edits, dtype=torch.bool)
        self._taken_back = torch.full_like(blank.tokens, _NO_TOKEN)

    def begin(self, block: Block, index: int, to_the_end: bool = False) -> bool:
        """Whether any sample has work left. With `to_the_end`, one without masks has too."""
        self.block, self.index = block, index
        if not index:
            self._has_left = ~self._going
        self.active = ~self._has_left & block.positions.any(dim=-1) if to_the_end else self.masked.any(dim=1)
        if not index:
            self.reached = torch.where(self.active, torch.as_tensor(block.start).flatten(), self.reached)
        self.earlier = self.visible
        return bool(self.active.any())

    def end(self, samples: Tensor) -> None:
        """These have taken the step."""
        self.steps_used += samples
        self.recorder.end_step(self.canvas, samples)

    @property
    def number(self) -> int:
        """The step's number over all blocks."""
        return self.block.first_step + self.index

    @property
    def steps_left(self) -> int:
        """The steps that the block has left, this one included."""
        return self.block.steps - self.index

    @property
    def memory(self) -> dict[Any, Any]:
        return self.block.memory

    @property
    def masked(self) -> Tensor:
        return self.canvas.masked & self.block.positions

    @property
    def visible(self) -> Tensor:
        return ~self.canvas.masked & self.block.positions & self.active[:, None]

    def leave_block(self, samples: Tensor) -> None:
        """This step is their last in the block, though the strategy runs to the end. It must leave them no mask."""
        self._has_left = self._has_left | samples

    def run_draft(self, samples: Tensor, temperature: float) -> None:
        self.draft = self._run(self.canvas, samples, temperature)

    def predict(self, canvas: Canvas | None = None, samples: Tensor | None = None) -> Prediction:
        """Pass B: one more counted pass, on the canvas as it stands unless another is given."""
        return self._run(canvas or self.canvas, self.active if samples is None else samples, None)

    def _run(self, canvas: Canvas, samples: Tensor, temperature: float | None) -> Prediction:
        own = self.block.span.expand_as(canvas.masked)
        context = PassContext(self.number, self.settings.steps, block=own, noise=self.noise, temperature=temperature)
        return self.meter.run(canvas, samples, context)

    def draw(
        self, where: Tensor, statistic: Statistic | None = None, top_p: float = 1, at_most: bool = False
    ) -> Candidates:
        """Candidates from pass A. A position's candidate does not depend on which others are drawn."""
        drawn = self.draft.draw(where, self.addresses("token"), self.settings.shaping(top_p, at_most), statistic)
        return replace(drawn, confidence=self.deferring(drawn, drawn.confidence, 0))

    def deferring(self, candidates: Candidates, score: Tensor, worst: float) -> Tensor:
        """`score`, but `worst` for the candidates that are to be committed last."""
        if not self.deferred_ids:
            return score
        return score.masked_fill(torch.isin(candidates.tokens, torch.tensor(self.deferred_ids)), worst)

    def commit(self, where: Tensor, candidates: Candidates) -> None:
        where = where & self.masked
        self.canvas = self.canvas.commit(where, candidates.tokens)
        self.confidence = torch.where(where, candidates.confidence, self.confidence)
        if (again := where & (self._taken_back != _NO_TOKEN)).any():
            self.recommits += again.sum(dim=1)
            self.restores += (again & (self._taken_back == self.canvas.tokens)).sum(dim=1)
            self._taken_back = self._taken_back.masked_fill(again, _NO_TOKEN)
        self._record("commit" if self.steps_left else "fill", where)

    def remask(self, where: Tensor) -> None:
        self._record("remask", where)
        self.remasks += where.sum(dim=1)
        self._taken_back = torch.where(where & ~self.canvas.masked, self.canvas.tokens, self._taken_back)
        self.canvas, self.confidence = self.canvas.remask(where), self.confidence.masked_fill(where, 0)

    def edit(self, where: Tensor, candidates: Candidates) -> None:
        """Put the candidates in the place of visible tokens."""
        self._record("edit", where)
        self.canvas, self.edits = self.canvas.remask(where), self.edits + where.sum(dim=1)
        self.commit(where, candidates)

    def stop_at(self, end_ids: Ids) -> None:
        """Where the finished block holds an end token, fill the rest of the canvas with the first of them."""
        ends = torch.isin(self.canvas.tokens, torch.tensor(end_ids)) & self.block.positions & ~self.canvas.masked
        first = self.canvas.tokens.gather(1, ends.byte().argmax(dim=1, keepdim=True))
        rest = self.canvas.masked & ends.any(dim=1, keepdim=True)
        self.canvas, self.confidence = self.canvas.commit(rest, first), self.confidence.masked_fill(rest, 1)
        self._record("fill", rest)
        self._going &= ~ends.any(dim=1)

    def ranks_by(self, score: Tensor, rows: slice = slice(None)) -> Tensor:
        """Gives `score`, and keeps it for a trace as the reason for the next commit or remask."""
        if self.recorder.histories:
            self._scores[rows] = score
        return score

    def _record(self, action: Action, where: Tensor) -> None:
        if self.recorder.histories:
            self.recorder.note(action, where, self.canvas.tokens, self.confidence, self._scores)
            self._scores.fill_(torch.nan)

    def addresses(self, purpose: str) -> Tensor:
        return self.noise.addresses(self.number, purpose, self.canvas.length)

    def uniform(self, purpose: str) -> Tensor:
        """(batch, length) draws from (0, 1); the same for the same purpose."""
        return self.noise.uniform(self.number, purpose, self.canvas.length)

    def perturb(self, score: Tensor) -> Tensor:
        """`score` plus unmask_temp times Gumbel noise."""
        if self.settings.unmask_temp == 0:
            return score
        return score + self.settings.unmask_temp * self.noise.gumbel(self.number, "order", self.canvas.length)


def as_confidence(score: Tensor, confidence: Tensor, among: Tensor) -> Tensor:
    """Gives the k-th highest score the k-th highest confidence, so that noise means the same whatever the units.

    Equal scores share the mean of theirs. Minus infinity takes no part, and stays as it is.
    """
    scores, levels = score.numpy(), confidence.numpy()
    within_reach, result = among.numpy() & (scores > -np.inf), np.full(scores.shape, -np.inf)
    for row, reached in enumerate(within_reach):
        _, rank, ties = np.unique(scores[row, reached], return_inverse=True, return_counts=True)
        result[row, reached] = (np.bincount(np.sort(rank), np.sort(levels[row, reached])) / ties)[rank]
    return torch.from_numpy(result)


def highest(score: Tensor, among: Tensor, count: Tensor, ties: Tensor | None = None) -> Tensor:
    """Mark each row's `count` highest scores `among` some positions. Ties go by `ties`, then leftmost."""
    if ties is not None:
        order = ties.argsort(dim=1, descending=True, stable=True)
        marked = highest(score.gather(1, order), among.gather(1, order), count)
        return torch.zeros_like(among).scatter_(1, order, marked)
    # NumPy's calls cost less than torch's, and it sorts values ten times as fast as either sorts places.
    allowed, length = among.numpy(), score.shape[1]
    ranked, wanted = np.where(allowed, score.double().nan_to_num().numpy(), -np.inf), count.numpy()[:, None]
    bar = np.take_along_axis(np.sort(ranked), length - np.minimum(np.maximum(wanted, 1), length), axis=1)
    above, level = ranked > bar, ranked == bar
    level &= level.cumsum(axis=1) <= wanted - above.sum(axis=1, keepdims=True)
    return torch.from_numpy((above | level) & allowed)
