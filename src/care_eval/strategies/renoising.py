"""DiffusionGemma's own sampler, which judges every position of a block anew at every step."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.orders import Choice, CommitCount, Order
from care_eval.decoding.prediction import Candidates, entropy, pick
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule
from care_eval.decoding.sampling import draw_from, tempered
from care_eval.decoding.step import Step, highest


@dataclass(frozen=True, kw_only=True)
class Renoising(Order):
    """Accepts the draws of the lowest entropy, at masks and tokens alike. A block ends as its last pass's argmax.

    The defaults are transformers', whatever generation_config.json says. `gamma` is its entropy_bound.
    """

    gamma: float
    passes: int
    t_max: float
    t_min: float
    stability: int
    confidence: float
    adaptive = True

    def passes_in(self, step: Step) -> int:
        return min(self.passes, step.block.steps)

    def temperature(self, step: Step) -> float:
        """token_temp multiplies its own. It has no greedy mode, so 0 leaves them as they are."""
        own = self.t_max - (self.t_max - self.t_min) * step.index / self.passes_in(step)
        return own * (step.settings.token_temp or 1)

    def drafting(self, step: Step) -> Tensor:
        """A block without masks goes on until it has settled."""
        return step.active

    def choose(self, step: Step) -> Choice:
        block = step.visible | (step.masked & step.active[:, None])
        drawn, likeliest = self.read(step, block)
        last = self._has_settled(step, block, likeliest) | (step.index + 1 == self.passes_in(step))
        step.leave_block(last)
        rising = drawn.statistic.double().masked_fill(~block, torch.inf).sort(dim=1).values
        count = 1 + (rising.cumsum(dim=1)[:, :-1] <= self.gamma).sum(dim=1)
        accepted = highest(step.ranks_by(-drawn.statistic), block, count) | (block & last[:, None])
        step.memory["choice"] = choice = accepted, _either(last, likeliest, drawn)
        return choice

    def read(self, step: Step, where: Tensor) -> tuple[Candidates, Candidates]:
        """The draws and the argmax, both with the entropies."""

        def measure(logits: Tensor, addresses: Tensor) -> list[Tensor]:
            shaped = tempered(logits, self.temperature(step))
            judged = logits if step.draft.untempered else shaped
            drawn, likeliest = draw_from(shaped, addresses)[0], logits.argmax(dim=-1)
            probabilities = judged.softmax(dim=-1)
            return [drawn, pick(probabilities, drawn), likeliest, pick(probabilities, likeliest), entropy(judged)]

        drawn, of_drawn, likeliest, of_likeliest, entropies = step.draft.read(where, measure, step.addresses("token"))
        return Candidates(drawn, of_drawn, entropies), Candidates(likeliest, of_likeliest, entropies)

    def _has_settled(self, step: Step, block: Tensor, likeliest: Candidates) -> Tensor:
        """(batch,) whether the argmax has stayed the same for long enough, and the mean entropy is low."""
        is_same = (likeliest.tokens == step.memory.get("likeliest", -1)).all(dim=1)
        stable_for = (step.memory.get("stable_for", 0) + 1) * is_same
        step.memory.update(likeliest=likeliest.tokens, stable_for=stable_for)
        return (stable_for >= self.stability) & (likeliest.statistic.sum(dim=1) < self.confidence * block.sum(dim=1))

    def for_twin(self, count: CommitCount) -> Order:
        return _Keeping(**vars(replace(self, count=count, rests=True)))


class _Keeping(Renoising):
    """The twin has the same temperatures, ranking and last argmax, or their effect would pass for that of remasking."""

    drafting = Order.drafting

    def choose(self, step: Step) -> Choice:
        drawn, likeliest = self.read(step, step.masked)
        last = self.count(step) >= step.masked.sum(dim=1)
        return self.best(step, -drawn.statistic), _either(last, likeliest, drawn)


def _either(samples: Tensor, theirs: Candidates, others: Candidates) -> Candidates:
    pairs = zip(vars(theirs).values(), vars(others).values(), strict=True)
    return Candidates(*(own.where(samples[:, None], other) for own, other in pairs))


class Unaccepted(Rule):
    """An earlier token gives way to its position's draw if that was accepted, and is taken back if not."""

    adaptive = runs_to_the_end = keeps_pace = True

    def select(self, step: Step) -> Tensor:
        accepted, candidates = step.memory.pop("choice")
        step.ranks_by(-candidates.statistic)
        step.edit(step.earlier & accepted & (candidates.tokens != step.canvas.tokens), candidates)
        step.ranks_by(-candidates.statistic)
        return step.earlier & ~accepted


def diffusion_gemma(**settings: Any) -> Procedure:
    return Procedure(Renoising(**settings), Unaccepted())
