"""Methods that run the loop more than once: the twin control, and the best of several samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Blank, Denoiser
from care_eval.decoding.loop import Decoded, Policy, decode
from care_eval.decoding.noise import Noise
from care_eval.decoding.remasking import Rule
from care_eval.decoding.step import DecodeSettings, Step


@dataclass(frozen=True)
class _Derived:
    strategy: Policy

    @property
    def adaptive(self) -> bool:
        return self.strategy.adaptive


class Twin(_Derived):
    """Never remasks, and after each step shows as many tokens as `strategy` does at its fewest from then on."""


@dataclass(frozen=True)
class BestOf(_Derived):
    """Of `k` samples, the one whose tokens were likeliest when they were committed."""

    k: int


Procedure = Policy | Twin | BestOf


def kept_inputs(method: Procedure) -> int:
    """Of how many sequences a sample has the keys and values kept by a cache that it asks for."""
    strategy = method if isinstance(method, Policy) else method.strategy
    return bool(strategy.cache) * (2 if strategy.guidance else 1)


@torch.inference_mode()
def generate(
    denoiser: Denoiser,
    prompts: Sequence[Sequence[int]],
    method: Procedure,
    settings: DecodeSettings,
    noise: Noise,
    *,
    cache: PassCache | None = None,
    after_step: Callable[[Canvas], None] | None = None,
    traced: Sequence[int] = (),
) -> Decoded:
    """As `decode`, for any method."""
    run = partial(decode, denoiser, prompts, settings=settings, cache=cache, traced=traced)
    if isinstance(method, Policy):
        return run(method, noise=noise, after_step=after_step)
    if isinstance(method, Twin):
        twin, passes_run = _twin_of(denoiser, prompts, method.strategy, settings, noise, cache)
        decoded = run(twin, noise=noise, after_step=after_step)
        return replace(decoded, passes_run=decoded.passes_run + passes_run)

    seen: list[list[Canvas]] = [[] for _ in range(method.k)]
    tries = [run(method.strategy, noise=noise.replicate(n), after_step=own.append) for n, own in enumerate(seen)]
    best = torch.stack([each.confidence.log().sum(dim=1) for each in tries]).argmax(dim=0)

    def of_best(runs: Sequence[object], name: str) -> Tensor:
        return torch.stack([getattr(run, name) for run in runs])[best, torch.arange(len(prompts))]

    if after_step is not None:
        for canvases in zip(*seen, strict=True):
            after_step(Canvas(canvases[0].prompts, of_best(canvases, "tokens"), of_best(canvases, "masked")))
    chosen: dict[str, Any] = {
        name: of_best(tries, name) for name in ("tokens", "confidence", "remasks", "steps_used", "edits")
    }
    spent: dict[str, Any] = {
        name: reduce(add, (getattr(each, name) for each in tries))
        for name in ("nfe", "tokens_processed", "passes_run", "work", "blocks")
    }
    return Decoded(**chosen, **spent, histories={row: tries[best[row]].histories[row] for row in traced})


@dataclass
class _Watched(Rule):
    rule: Rule
    #: By step: (batch,) the tokens that were visible after it.
    visible: dict[int, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.runs_to_the_end, self.reads_shadow = self.rule.runs_to_the_end, self.rule.reads_shadow

    def select(self, step: Step) -> Tensor:
        return self.rule.select(step)

    def apply(self, step: Step) -> Tensor:
        remasked = self.rule.apply(step)
        self.visible[step.number] = (~step.canvas.masked).sum(dim=1)
        return remasked


def _twin_of(
    denoiser: Denoiser,
    prompts: Sequence[Sequence[int]],
    strategy: Policy,
    settings: DecodeSettings,
    noise: Noise,
    cache: PassCache | None,
) -> tuple[Policy, int]:
    """The twin, and the model's passes that it took to learn the schedule, which are no part of its NFE."""
    assert strategy.rule is not None
    # The twin may end later than what it controls for, so it needs the counts of every block.
    watched, whole = _Watched(strategy.rule), replace(strategy, stop_at_end=False)
    adaptive = whole.adaptive
    model, cache = (denoiser, cache) if adaptive else (Blank.with_blocks_of(denoiser), None)
    original = decode(model, prompts, replace(whole, rule=watched), settings, noise, cache=cache)
    lowest_onward = torch.stack(list(watched.visible.values())).flip(0).cummin(dim=0).values.flip(0)
    goals = dict(zip(watched.visible, lowest_onward, strict=True))

    def count(step: Step) -> Tensor:
        return goals[step.number] - (~step.canvas.masked).sum(dim=1)

    return replace(strategy, order=strategy.order.for_twin(count), rule=None), original.passes_run * adaptive
