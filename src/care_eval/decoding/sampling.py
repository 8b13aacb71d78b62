"""Drawing one token from each row of logits."""

from dataclasses import dataclass
from math import isqrt

import torch
from torch import Tensor

from care_eval.decoding.noise import uniform_at

# Bounds the float64 arrays of noise for a whole vocabulary at 8 MB each.
_NOISE_PER_CALL = 2**20


@dataclass(frozen=True)
class Shaping:
    """All that changes the logits before a token is drawn. Cells share a draw only where theirs are equal."""

    temperature: float
    top_p: float = 1
    at_most: bool = False

    def of(self, logits: Tensor) -> Tensor:
        return nucleus(tempered(logits, self.temperature), self.top_p, self.at_most)


def draw_from(logits: Tensor, addresses: Tensor, greedy: bool = False) -> tuple[Tensor, Tensor]:
    """(rows,) tokens from softmax(logits), or the likeliest ones, and their probabilities under it."""
    probabilities = logits.softmax(dim=-1)
    tokens = logits.argmax(dim=-1) if greedy else _two_level_draw(probabilities, addresses)
    return tokens, probabilities.gather(1, tokens[:, None])[:, 0]


def tempered(logits: Tensor, temperature: float) -> Tensor:
    if temperature in (0, 1):
        return logits
    # Centred and bounded, so that a tiny temperature can neither overflow nor round to zero.
    return (logits - logits.amax(dim=-1, keepdim=True)) / max(temperature, 1e-30)


def nucleus(logits: Tensor, top_p: float, at_most: bool = False) -> Tensor:
    """`logits` with all ruled out but the likeliest tokens that hold at least, or `at_most`, `top_p` of the mass."""
    if top_p >= 1:
        return logits
    probabilities, order = logits.softmax(dim=-1).sort(dim=-1, descending=True, stable=True)
    mass = probabilities.cumsum(dim=-1)
    beyond = mass > top_p if at_most else mass - probabilities >= top_p
    beyond[:, 0] = False
    return logits.masked_fill(beyond.scatter(1, order, beyond), -torch.inf)


def perturbed_score(logits: Tensor, tokens: Tensor, addresses: Tensor) -> Tensor:
    """(rows,) the largest log-softmax of `logits` plus Gumbel noise, given that `tokens` won.

    Gumbel-max is a race in which token v arrives after Exp(1) / p_v. The winner's time is Exp(1) whoever wins, and
    each other token needs a fresh Exp(1) / p_v more. The perturbed softmax is in proportion to 1 / time.
    """
    scores, rows = [], max(1, _NOISE_PER_CALL // logits.shape[1])
    device = _noise_device(logits)
    for own, winners, at in zip(*(each.to(device).split(rows) for each in (logits, tokens, addresses)), strict=True):
        waits = uniform_at(at, own.shape[1]).log_().neg_()
        elapsed = own.double().softmax(dim=-1).mul_(waits.gather(1, winners[:, None]))
        rivals = elapsed.div_(waits.add_(elapsed)).scatter_(1, winners[:, None], 0)
        scores.append(-rivals.sum(dim=-1).log1p())
    return torch.cat(scores)


def _noise_device(values: Tensor) -> torch.device:
    # Apple's GPUs have no float64.
    return torch.device("cpu") if values.device.type == "mps" else values.device


def _two_level_draw(probabilities: Tensor, addresses: Tensor) -> Tensor:
    """Gumbel-max over about sqrt(V) blocks, then within the winning block.

    That is exact, needs 2 sqrt(V) random numbers instead of V, and, unlike the inverse CDF, hardly ever
    changes its answer when rounding moves the logits.
    """
    vocabulary = probabilities.shape[1]
    width = isqrt(vocabulary - 1) + 1
    whole = vocabulary // width * width
    mass = probabilities[:, :whole].unflatten(1, (-1, width)).sum(dim=-1)
    if whole < vocabulary:
        mass = torch.cat([mass, probabilities[:, whole:].sum(dim=-1, keepdim=True)], dim=1)

    exponentials = uniform_at(addresses.to(_noise_device(mass)), mass.shape[1] + width).log_().neg_()

    block = _gumbel_max(mass, exponentials[:, width:])
    ids = block[:, None] * width + torch.arange(width, device=block.device)
    within = probabilities.gather(1, ids.clamp(max=vocabulary - 1)).masked_fill_(ids >= vocabulary, 0)
    return block * width + _gumbel_max(within, exponentials[:, :width])


def _gumbel_max(weights: Tensor, exponentials: Tensor) -> Tensor:
    # log(w / E) = log(w) + Gumbel, so the same argmax without two logarithms.
    return (weights.to(exponentials.device).double() / exponentials).argmax(dim=-1).to(weights.device)
