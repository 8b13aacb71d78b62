"""What a Sampler gets for each canvas that it yields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from care_eval.decoding.own_work import counted_by_rows
from care_eval.decoding.prediction import IMPOSSIBLE, Candidates, Prediction, entropy
from care_eval.decoding.sampling import Shaping
from care_eval.decoding.step import as_confidence
from care_eval.errors import UserError


@dataclass
class SamplePass:
    """One canvas's pass. A position's row of the head counts when it is first read."""

    ids: Tensor
    prompt_length: int
    mask_id: int
    #: It is of this sample alone, and has a row for each of `ids`.
    prediction: Prediction
    shaping: Shaping
    #: Candidates among these have confidence 0.
    deferred_ids: tuple[int, ...]
    #: (positions,) where each token's draw finds its random numbers, and what `unmask_temp` adds to each confidence.
    addresses: Tensor
    luck: Tensor
    #: A block-diffusion model predicts nothing from this position on.
    reach: int
    #: It is told of each canvas that is made from this one.
    on_commit: Callable[[Tensor], None]

    def __post_init__(self) -> None:
        self.tokens, (self.confidence, self.entropy) = self.ids.clone(), torch.zeros(2, len(self.ids))
        self._unread = torch.arange(len(self.ids)) < self.reach
        self._undrawn = self._unread.clone()
        #: The positions that will probably be read. A wrong guess costs time, and changes no token and no count.
        self.expected = torch.zeros_like(self._unread)

    def expect_reading_like(self, last: "SamplePass") -> None:
        """The masks within the stretch that was read of the `last` pass, or all of it if it was read tokens and all."""
        if len(read := (~last._unread[: last.reach]).nonzero()[:, 0]):
            stretch = slice(int(read[0]), min(int(read[-1]) + 1, self.reach))
            is_whole = read[-1] - read[0] < len(read) and (last.ids[read] != self.mask_id).any()
            self.expected[stretch] = True if is_whole else self.ids[stretch] == self.mask_id

    def keep(self, where: Tensor, drawn: Candidates, place: int | tuple[int, slice]) -> None:
        """`place` is that of this sample's positions among the `drawn`."""
        torch.where(where, drawn.tokens[place], self.tokens, out=self.tokens)
        # What was not drawn is 0 on both sides.
        self.confidence += drawn.confidence[place]
        self.entropy += drawn.statistic[place]
        if self.deferred_ids:
            self.confidence[torch.isin(self.tokens, torch.tensor(self.deferred_ids))] = 0
        self._undrawn &= ~where

    def read(self, positions: Tensor) -> "SamplePass":
        if self._unread.numpy()[positions.numpy()].any():
            fresh = self._marked(positions) & self._unread
            self.prediction.count(fresh[None])
            self._unread &= ~fresh
            if (where := fresh & self._undrawn).any():
                drawn = self.prediction.uncounted().draw(where[None], self.addresses[None], self.shaping, entropy)
                self.keep(where, drawn, 0)
        return self

    @counted_by_rows()
    def logits(self, positions: Tensor) -> Tensor:
        where = self._marked(positions)
        logits = torch.cat(list(self.prediction.logits(where[None]))).clamp_(min=IMPOSSIBLE)
        # They are wide enough that a mask's id can index them.
        logits = pad(logits, (0, max(0, self.mask_id + 1 - logits.shape[1])), value=IMPOSSIBLE)
        logits[int(where[: self.reach].sum()) :] = 0
        return logits[(where.cumsum(dim=0) - 1)[positions]]

    def _marked(self, positions: Tensor) -> Tensor:
        return torch.zeros_like(self._unread).index_fill_(0, positions.flatten(), True)


class PassView:
    """A pass at some positions, at first all of them. `view[index].token` is `view.token[index]`, but costs less.

    `logits` and `hidden` are on the model's device, and all else is on the CPU.
    """

    def __init__(self, source: SamplePass, positions: Tensor) -> None:
        self._source = source
        #: Its places in the whole sequence.
        self.positions = positions

    def __getitem__(self, index: Any) -> "PassView":
        return PassView(self._source, self.positions[index.cpu() if isinstance(index, Tensor) else index])

    def __len__(self) -> int:
        return self.positions.numel()

    def __iter__(self) -> Iterator["PassView"]:
        return (PassView(self._source, position) for position in self.positions)

    @property
    @counted_by_rows()
    def masks(self) -> "PassView":
        """Those of its generated positions that are masked on the pass's canvas, and that the pass predicts."""
        source = self._source
        is_predicted = (self.positions >= source.prompt_length) & (self.positions < source.reach)
        return self[(source.ids[self.positions] == source.mask_id) & is_predicted]

    @property
    @counted_by_rows()
    def token(self) -> Tensor:
        """Drawn at token_temp."""
        return self._source.read(self.positions).tokens.take(self.positions)

    @property
    @counted_by_rows()
    def confidence(self) -> Tensor:
        """The probability of `token`."""
        return self._source.read(self.positions).confidence.take(self.positions)

    @property
    @counted_by_rows()
    def entropy(self) -> Tensor:
        return self._source.read(self.positions).entropy.take(self.positions)

    @cached_property
    def logits(self) -> Tensor:
        """(positions, vocabulary), before token_temp."""
        return self._source.logits(self.positions)

    @cached_property
    def hidden(self) -> Tensor:
        """(positions, width): the last layer's states, from which the head makes `logits`."""
        if not self._source.prediction.denoiser.has_states:
            raise UserError("This model has no hidden states to read, only logits. Choose a network's checkpoint.")
        return self._source.prediction.states[0][0][self.positions].to(torch.float32, copy=True)

    @cached_property
    def attention(self) -> Tensor:
        """(positions, all positions): how much each attends to each."""
        if not (weights := self._source.prediction.attention):
            raise UserError("A pass has attention only if the class body asks for it, as in attention_layers = 4.")
        return weights[0][self.positions].cpu()

    @counted_by_rows()
    def best(self, count: int = 1, score: Any = None) -> "PassView":
        """The `count` positions of the highest confidence, or `score`, best first, under the noise of unmask_temp."""
        ranked = (self.confidence if score is None else torch.as_tensor(score)).cpu().double()
        if ranked.shape != (len(self),) or ranked.isnan().any():
            raise UserError(f"`best` needs a score for each of the view's {len(self)} positions, and none NaN.")
        if (luck := self._source.luck[self.positions]).any():
            if score is not None:
                every = torch.ones(1, len(self), dtype=torch.bool)
                ranked = as_confidence(ranked[None], self.confidence[None].double(), every)[0]
            ranked = ranked + luck
        return self[ranked.argsort(descending=True, stable=True)[: max(0, count)]]

    @counted_by_rows()
    def commit(self) -> Tensor:
        """A copy of the pass's canvas, with `token` written at these positions."""
        made = self._source.ids.index_put((self.positions,), self.token)
        self._source.on_commit(made)
        return made
