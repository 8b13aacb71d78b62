"""Running any strategy: the loop once, several times for a twin or for the best of k, or a Sampler's own code."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from care_eval.decoding.cache import PassCache
from care_eval.decoding.canvas import Canvas
from care_eval.decoding.denoiser import Blank, Denoiser
from care_eval.decoding.loop import AfterStep, Batch, Decoded, decode
from care_eval.decoding.noise import Noise
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.serving import serve
from care_eval.decoding.step import DecodeSettings, Step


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
    """Fills `settings.length` positions after each prompt, and keeps the histories of the rows in `traced`."""

    def report(number: int, canvas: Canvas) -> None:
        if after_step is not None:
            after_step(canvas.cut(settings.length))

    batch = Batch(denoiser, prompts, settings, noise, cache, traced)
    if procedure.program is not None:
        return serve(batch, procedure, procedure.program, report)
    if denoiser.stops_at_end:
        procedure = replace(procedure, stop_at_end=True)
    if procedure.is_twin:
        return _twin(batch, procedure, report)
    if procedure.tries > 1:
        return _best_of(batch, procedure, report)
    return decode(batch, procedure, report)


def _twin(batch: Batch, procedure: Procedure, after_step: AfterStep) -> Decoded:
    """Runs the strategy to learn its pace. Those passes are no part of the twin's NFE."""
    visible: dict[int, Tensor] = {}

    def watch(number: int, canvas: Canvas) -> None:
        visible[number] = (~canvas.masked).sum(dim=1)

    def count(step: Step) -> Tensor:
        return goals[step.number] - (~step.canvas.masked).sum(dim=1)

    # The twin may end later than what it controls for, so it needs the counts of every block.
    whole, rehearsal = replace(procedure, stop_at_end=False), replace(batch, traced=())
    if not whole.adaptive:
        rehearsal = replace(rehearsal, denoiser=Blank.with_blocks_of(batch.denoiser), cache=None)
    original = decode(rehearsal, whole, watch)
    lowest_onward = torch.stack(list(visible.values())).flip(0).cummin(dim=0).values.flip(0)
    goals = dict(zip(visible, lowest_onward, strict=True))
    twin = decode(batch, replace(procedure, order=procedure.order.for_twin(count), rule=None), after_step)
    return replace(twin, passes_run=twin.passes_run + original.passes_run) if whole.adaptive else twin


def _best_of(batch: Batch, procedure: Procedure, after_step: AfterStep) -> Decoded:
    tries: list[Decoded] = []
    seen: list[list[Canvas]] = []
    for number in range(procedure.tries):
        seen.append([])
        own = replace(batch, noise=batch.noise.replicate(number))
        tries.append(decode(own, procedure, lambda _, canvas: seen[-1].append(canvas)))
    best = torch.stack([each.confidence.log().sum(dim=1) for each in tries]).argmax(dim=0)

    def of_best(runs: Sequence[object], name: str) -> Tensor:
        return torch.stack([getattr(run, name) for run in runs])[best, torch.arange(len(best))]

    for number in range(max(map(len, seen))):
        # A try that has stopped at its end keeps its last canvas.
        canvases = [each[min(number, len(each) - 1)] for each in seen]
        after_step(number, Canvas(canvases[0].prompts, of_best(canvases, "tokens"), of_best(canvases, "masked")))
    kept = "tokens", "confidence", "steps_used", "remasks", "edits", "recommits", "restores"
    spent = "nfe", "blocks", "passes_run", "work"
    fields: dict[str, Any] = {name: of_best(tries, name) for name in kept}
    fields |= {name: reduce(add, (getattr(each, name) for each in tries)) for name in spent}
    return Decoded(**fields, histories={row: tries[best[row]].histories[row] for row in batch.traced})
