"""DiffusionGemma's own sampler, which judges every position of a block anew at every step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from care_eval.decoding.loop import Policy
from care_eval.decoding.orders import ByConfidence, Choice, CommitCount, Order
from care_eval.decoding.prediction import Candidates, entropy, pick
from care_eval.decoding.remasking import Rule
from care_eval.decoding.sampling import draw_from, tempered
from care_eval.decoding.step import Step, highest


@dataclass(frozen=True, kw_only=True)
class Renoising(Order):
    """Accepts the draws of the lowest entropy, at masks and tokens alike. A block ends as its last pass's argmax."""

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
        return self.t_max - (self.t_max - self.t_min) * step.index / self.passes_in(step)

    def drafting(self, step: Step) -> Tensor:
        """A block without masks goes on until it has settled."""
        return step.active

    def choose(self, step: Step) -> Choice:
        block, temperature = step.visible | (step.masked & step.active[:, None]), self.temperature(step)

        def measure(logits: Tensor, addresses: Tensor) -> list[Tensor]:
            shaped = tempered(logits, temperature)
            judged = logits if step.draft.untempered else shaped
            drawn, likeliest = draw_from(shaped, addresses)[0], logits.argmax(dim=-1)
            probabilities = judged.softmax(dim=-1)
            return [drawn, pick(probabilities, drawn), likeliest, pick(probabilities, likeliest), entropy(judged)]

        drawn, of_drawn, likeliest, of_likeliest, entropies = step.draft.read(block, measure, step.addresses("token"))
        last = self._has_settled(step, block, likeliest, entropies) | (step.index + 1 == self.passes_in(step))
        step.leave_block(last)
        rising = entropies.double().masked_fill(~block, torch.inf).sort(dim=1).values
        count = 1 + (rising.cumsum(dim=1)[:, :-1] <= self.gamma).sum(dim=1)
        accepted = highest(step.ranks_by(-entropies), block, count) | (block & last[:, None])
        tokens, confidence = likeliest.where(last[:, None], drawn), of_likeliest.where(last[:, None], of_drawn)
        step.memory["choice"] = choice = accepted, Candidates(tokens, confidence, entropies)
        return choice

    def _has_settled(self, step: Step, block: Tensor, likeliest: Tensor, entropies: Tensor) -> Tensor:
        """(batch,) whether the argmax has stayed the same for long enough, and the mean entropy is low."""
        is_same = (likeliest == step.memory.get("likeliest", -1)).all(dim=1)
        stable_for = (step.memory.get("stable_for", 0) + 1) * is_same
        step.memory.update(likeliest=likeliest, stable_for=stable_for)
        return (stable_for >= self.stability) & (entropies.sum(dim=1) < self.confidence * block.sum(dim=1))

    def for_twin(self, count: CommitCount) -> Order:
        return ByConfidence(count, rests=True)


class Unaccepted(Rule):
    """An earlier token gives way to its position's draw if that was accepted, and is taken back if not."""

    adaptive = runs_to_the_end = keeps_pace = True

    def select(self, step: Step) -> Tensor:
        accepted, candidates = step.memory.pop("choice")
        step.ranks_by(-candidates.statistic)
        step.edit(step.earlier & accepted & (candidates.tokens != step.canvas.tokens), candidates)
        step.ranks_by(-candidates.statistic)
        return step.earlier & ~accepted


def diffusion_gemma(gamma: float, passes: int, t_max: float, t_min: float, stability: int, confidence: float) -> Policy:
    order = Renoising(gamma=gamma, passes=passes, t_max=t_max, t_min=t_min, stability=stability, confidence=confidence)
    return Policy(order, Unaccepted())
