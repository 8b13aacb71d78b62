"""What a strategy does: one run of the loop, several as for a twin and for the best of k, or a Sampler's own code."""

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
from care_eval.decoding.requests import Program
from care_eval.decoding.serving import serve
from care_eval.decoding.step import DecodeSettings, Step


@dataclass(frozen=True)
class _Derived:
    policy: Policy

    @property
    def adaptive(self) -> bool:
        return self.policy.adaptive


class Twin(_Derived):
    """Never remasks, and after each step shows as many tokens as `policy` does at its fewest from then on."""


@dataclass(frozen=True)
class BestOf(_Derived):
    """Draws `k` samples, and keeps the one whose tokens were likeliest when they were committed."""

    k: int


@dataclass(frozen=True)
class Programmed:
    """A Sampler. Its `policy` has only the settings that all strategies share."""

    policy: Policy
    program: Program
    adaptive = True


Procedure = Policy | Twin | BestOf | Programmed


def policy_of(procedure: Procedure) -> Policy:
    return procedure if isinstance(procedure, Policy) else procedure.policy


@torch.inference_mode()
def generate(
    denoiser: Denoiser,
    prompts: Sequence[Sequence[int]],
    procedure: Procedure,
    settings: DecodeSettings,
    noise: Noise,
    *,
    cache: PassCache | None = None,
    after_step: Callable[[Canvas], None] | None = None,
    traced: Sequence[int] = (),
) -> Decoded:
    """As `decode`, for any procedure."""
    if isinstance(procedure, Programmed):
        program, policy = procedure.program, procedure.policy
        return serve(denoiser, prompts, program, policy, settings, noise, cache, after_step, traced)
    if denoiser.stops_at_end:
        stopping = replace(policy_of(procedure), stop_at_end=True)
        procedure = stopping if isinstance(procedure, Policy) else replace(procedure, policy=stopping)
    run = partial(decode, denoiser, prompts, settings=settings, cache=cache, traced=traced)
    if isinstance(procedure, Policy):
        return run(procedure, noise=noise, after_step=after_step)
    if isinstance(procedure, Twin):
        twin, passes_run = _twin_of(denoiser, prompts, procedure.policy, settings, noise, cache)
        decoded = run(twin, noise=noise, after_step=after_step)
        return replace(decoded, passes_run=decoded.passes_run + passes_run)

    seen: list[list[Canvas]] = [[] for _ in range(procedure.k)]
    tries = [run(procedure.policy, noise=noise.replicate(n), after_step=own.append) for n, own in enumerate(seen)]
    best = torch.stack([each.confidence.log().sum(dim=1) for each in tries]).argmax(dim=0)

    def of_best(runs: Sequence[object], name: str) -> Tensor:
        return torch.stack([getattr(run, name) for run in runs])[best, torch.arange(len(prompts))]

    if after_step is not None:
        for number in range(max(map(len, seen))):
            # A try that has stopped at its end keeps its last canvas.
            canvases = [own[min(number, len(own) - 1)] for own in seen]
            after_step(Canvas(canvases[0].prompts, of_best(canvases, "tokens"), of_best(canvases, "masked")))
    chosen: dict[str, Any] = {
        name: of_best(tries, name)
        for name in ("tokens", "confidence", "remasks", "steps_used", "edits", "recommits", "restores")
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
    policy: Policy,
    settings: DecodeSettings,
    noise: Noise,
    cache: PassCache | None,
) -> tuple[Policy, int]:
    """The twin, and the model's passes that it took to learn the schedule, which are no part of its NFE."""
    assert policy.rule is not None
    # The twin may end later than what it controls for, so it needs the counts of every block.
    watched, whole = _Watched(policy.rule), replace(policy, stop_at_end=False)
    adaptive = whole.adaptive
    model, cache = (denoiser, cache) if adaptive else (Blank.with_blocks_of(denoiser), None)
    original = decode(model, prompts, replace(whole, rule=watched), settings, noise, cache=cache)
    lowest_onward = torch.stack(list(watched.visible.values())).flip(0).cummin(dim=0).values.flip(0)
    goals = dict(zip(watched.visible, lowest_onward, strict=True))

    def count(step: Step) -> Tensor:
        return goals[step.number] - (~step.canvas.masked).sum(dim=1)

    return replace(policy, order=policy.order.for_twin(count), rule=None), original.passes_run if adaptive else 0
