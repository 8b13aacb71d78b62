"""The result of one pass, read lazily."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.cache import PassCache, reading_key
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.costs import RowTotals
from care_eval.decoding.denoiser import Denoiser, rows_of, to_device, to_host
from care_eval.decoding.own_work import counted_by_rows
from care_eval.decoding.sampling import Shaping, draw_from
from care_eval.errors import UserError

# Positions per call of the head: bounds the logits at 0.5 GB for the largest vocabularies.
ROWS_PER_HEAD_CALL = 512
#: For a plug-in it stands for minus infinity, which would turn an entropy that is written out by hand into NaN.
IMPOSSIBLE = -1e4

#: From (rows, vocabulary) logits to one number per row.
Statistic = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Candidates:
    """(batch, length) arrays, zero at the positions that were not read."""

    tokens: Tensor
    confidence: Tensor
    #: This measures the distribution that they were drawn from, if a statistic was asked for.
    statistic: Tensor


@dataclass(eq=False)
class Prediction:
    """Holds a pass's hidden states, and runs the vocabulary head only at the positions asked for."""

    denoiser: Denoiser
    #: (active samples, length, width): with the prompt and, under `guidance`, without it.
    states: Sequence[Tensor]
    active: Tensor
    guidance: float
    #: Whether a draw's confidence and statistic come from the logits as the model gave them.
    untempered: bool
    #: The rows that go through the head are added to it.
    work: RowTotals
    #: A cache for draws, and the canvas that alone decides the states.
    recall: tuple[PassCache, Canvas] | None
    #: Each active sample's (query, key) weights, if the pass was asked for them.
    attention: Sequence[Tensor]
    #: If set, the states are the logits of the block that begins there, whose rows the pass has counted.
    start: int | None

    @property
    def mask_id(self) -> int | None:
        return self.denoiser.mask_id

    @property
    def device(self) -> torch.device:
        return self.states[0].device

    def of_sample(self, row: int, positions: slice) -> "Prediction":
        """As a batch of one, with these of its positions."""
        place = int(self.active[:row].sum())
        states = [hidden[place : place + 1, positions] for hidden in self.states]
        attention = [weights[positions, positions] for weights in self.attention[place : place + 1]]
        active, work = self.active[row : row + 1], self.work.take(row)
        return replace(self, states=states, active=active, work=work, recall=None, attention=attention)

    def uncounted(self) -> "Prediction":
        """The same pass, for a reader that calls `count` itself."""
        return replace(self, work=RowTotals.none(len(self.active)), recall=None)

    def over(self, earlier: "Prediction") -> "Prediction":
        """Each sample's latest pass: this one if it took part, and else `earlier`, which must cover them all."""
        if self.active.all():
            return self
        pairs = zip(earlier.states, self.states, strict=True)
        states = [old.index_put((rows_of(self.active, old.device),), new) for old, new in pairs]
        return replace(self, states=states, active=earlier.active, recall=None)

    def read(
        self, where: Tensor, measure: Callable[..., Sequence[Tensor]], *aligned: "Tensor | Prediction"
    ) -> list[Tensor]:
        """Apply `measure(logits, *aligned)` to the (rows, vocabulary) logits at `where`.

        `where`, each of `aligned` and each result is (batch, length). Results are zero where not read.
        An earlier prediction among `aligned` gives its logits.
        """
        where = where & self.active[:, None]
        peaks: list[Tensor] = []
        columns = [
            values._unchecked_logits(where, peaks)
            if isinstance(values, Prediction)
            else to_device(values.masked_select(where), self.device).split(ROWS_PER_HEAD_CALL)
            for values in (self, *aligned)
        ]
        chunks = [measure(*chunk) for chunk in zip(*columns, strict=True)]
        # The check of the logits travels with the results, so that the device is waited for once.
        highest, *results = to_host([torch.cat([*parts]) for parts in (peaks, *zip(*chunks, strict=True))])
        _require_finite(highest)
        return [values.new_zeros(where.shape).masked_scatter_(where, values) for values in results]

    def draw(
        self, where: Tensor, addresses: Tensor, shaping: Shaping, statistic: Statistic | None = None
    ) -> Candidates:
        """Cells that share a pass at the same step share its noise too, and so the whole draw."""

        def measure(logits: Tensor, addresses: Tensor) -> Sequence[Tensor]:
            shaped = shaping.of(logits)
            tokens, confidence = draw_from(shaped, addresses, greedy=shaping.temperature == 0)
            if self.untempered:
                shaped, confidence = logits, pick(logits.softmax(dim=-1), tokens)
            return tokens, confidence, torch.zeros_like(confidence) if statistic is None else statistic(shaped)

        if self.recall is None:
            return Candidates(*self.read(where, measure, addresses))
        cache, canvas = self.recall
        settings = shaping, statistic, self.guidance, self.untempered
        key = reading_key(canvas, settings, where & self.active[:, None], addresses)
        if (kept := cache.get(key)) is not None:
            self.count(where)
            return Candidates(kept[0].long(), kept[1].clone(), kept[2].clone())
        drawn = Candidates(*self.read(where, measure, addresses))
        # float32 holds every id of a vocabulary under 2**24.
        cache.put(key, torch.stack([drawn.tokens.float(), drawn.confidence, drawn.statistic]))
        return drawn

    def probability(self, where: Tensor, tokens: Tensor) -> Tensor:
        """Each token's probability in its place. In float64, subtracting it from 1 keeps tiny values apart."""
        return self.read(where, lambda logits, tokens: [pick(logits.softmax(dim=-1), tokens)], tokens)[0].double()

    def logits(self, where: Tensor) -> Iterator[Tensor]:
        """The logits at `where` in reading order, some rows at a time. Raises at the end if any was NaN."""
        peaks: list[Tensor] = []
        yield from self._unchecked_logits(where, peaks)
        _require_finite(torch.cat(peaks))

    def _unchecked_logits(self, where: Tensor, peaks: list[Tensor]) -> Iterator[Tensor]:
        """Adds each row's largest logit to `peaks`."""
        device = self.device
        self.count(where)
        # Found on the host: a GPU would have to be waited for.
        places = to_device(torch.from_numpy(np.array(where.numpy()[self.active.numpy()].nonzero())), device)
        for rows, positions in places.split(ROWS_PER_HEAD_CALL, dim=1):
            with counted_by_rows():
                logits = self._logits([self._at(hidden, rows, positions) for hidden in self.states])
            banned = _indices(tuple(self.denoiser.banned_ids), logits.shape[1], device)
            peaks.append(logits.index_fill_(1, banned, -torch.inf).amax(dim=-1))
            yield logits

    def _at(self, hidden: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        if self.start is None:
            return hidden[rows, positions]
        # Outside its block, such a pass finds all tokens equally likely.
        within = (positions - self.start).clamp(0, hidden.shape[1] - 1)
        return hidden[rows, within].masked_fill_((within + self.start != positions)[:, None], 0)

    def count(self, where: Tensor) -> None:
        if self.start is None:
            self.work.head_rows.numpy()[:] += where.numpy().sum(axis=1) * self.active.numpy() * len(self.states)

    def _logits(self, states: Sequence[Tensor]) -> Tensor:
        logits, *unprompted = (self.denoiser.head(h)[:, : self.denoiser.vocabulary_size].float() for h in states)
        if unprompted:
            logits = logits + self.guidance * (logits - unprompted[0]).where(logits.isfinite(), 0)
        return logits


def _require_finite(peaks: Tensor) -> None:
    # A NaN's argmax is id 0, which would pass for text.
    if not peaks.isfinite().all():
        raise UserError(
            "The model returned logits that are NaN or infinite, so no text was kept. "
            "Check the checkpoint's weights, or load it in a wider dtype."
        )


@lru_cache(maxsize=8)
def _indices(ids: tuple[int, ...], width: int, device: torch.device) -> Tensor:
    return torch.tensor([token for token in ids if token < width], dtype=torch.long).to(device)


def log_probabilities(logits: Tensor) -> Tensor:
    # Clamped so that a banned token adds 0 to a sum instead of 0 * infinity; exp(-80) is still a normal float32.
    return logits.log_softmax(dim=-1).clamp_(min=-80)


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax, in nats."""
    logs = log_probabilities(logits)
    return -logs.exp().mul_(logs).sum(dim=-1)


def margin(logits: Tensor) -> Tensor:
    """The largest probability less the second largest."""
    top = logits.softmax(dim=-1).topk(2, dim=-1).values
    return top[:, 0] - top[:, 1]


def pick(values: Tensor, tokens: Tensor) -> Tensor:
    return values.gather(1, tokens[:, None])[:, 0]
