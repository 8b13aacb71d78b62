"""A user's RemaskingStrategy or UnmaskingOrder on the one loop."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from care_eval.decoding.canvas import Canvas
from care_eval.decoding.orders import Choice, Order
from care_eval.decoding.own_work import StartAgain
from care_eval.decoding.prediction import Candidates, Prediction
from care_eval.decoding.procedures import Procedure
from care_eval.decoding.remasking import Rule, remask_counts, share_of
from care_eval.decoding.step import Step
from care_eval.extensions import RemaskingStrategy, Sampler
from care_eval.plugins.loading import PluginFile, UsersClass
from care_eval.plugins.sampler_calls import SamplerProgram, seed_global_generators
from care_eval.plugins.views import View, unwritten, whole_batch, with_logits
from care_eval.study.declarations.strategy import StrategyPlugin
from care_eval.study.fingerprints import require_unchanged

#: What a kind of strategy finds on `self` besides arrays, from the view and the instance.
_Extras = Callable[[View, Any], dict[str, Any]]


def load_strategy(plugin: StrategyPlugin, settings: dict[str, Any], purpose: str) -> Procedure:
    require_unchanged(Path(plugin.source), plugin.code or plugin.fingerprint, plugin.files)
    file = PluginFile(plugin)
    # Only what the name changes is set, so that `__init__` can use a setting and an inherited value stays the class's.
    changed = {key: value for key, value in settings.items() if value != plugin.defaults[key]}
    return strategy_of_class(file, file.load_class(settings=changed.values()), changed, purpose)


def strategy_of_class(owner: UsersClass, own: type, changed: dict[str, Any], purpose: str = "plug-in") -> Procedure:
    if issubclass(own, Sampler):
        return Procedure(program=SamplerProgram(owner, own, changed))
    if all(getattr(own, name) is getattr(RemaskingStrategy, name) for name in ("select", "select_batch")):
        raise owner.fault("defines neither select nor select_batch")
    kind = type(own.__name__, (own,), changed)
    if issubclass(own, RemaskingStrategy):
        return Procedure(rule=_PluginRule(_Caller(owner, kind, (*changed, "warmup", "extra_pass"), purpose)))
    return Procedure(_PluginOrder(caller=_Caller(owner, kind, tuple(changed), purpose)))


class _Memory:
    """What is kept for one plug-in during a block. An instance for the whole batch counts as that of row 0."""

    def __init__(self) -> None:
        self.canvases: list[Canvas] = []
        self.instances: dict[int, Any] = {}
        self.histories: dict[int, list[Tensor]] = defaultdict(list)


@dataclass(frozen=True)
class _Caller:
    """Calls the `select` or the `select_batch` of a user's class, and checks what it does."""

    owner: UsersClass
    kind: Any
    #: The attributes that an instance may not change, since they are read from the class.
    fixed: tuple[str, ...]
    #: It addresses the plug-in's random numbers.
    purpose: str
    #: It holds True once `select_batch` has run a matrix product.
    _multiplies: set[bool] = field(default_factory=set, compare=False)

    def memory(self, step: Step) -> _Memory:
        """It is kept under the class, since a rule and its order can both be plug-ins."""
        return step.memory.setdefault(self.kind, _Memory())

    @cached_property
    def takes_batch(self) -> bool:
        """The nearest class that defines either method decides."""
        return "select" not in next(own for own in map(vars, self.kind.__mro__) if {"select", "select_batch"} & {*own})

    def select(self, step: Step, prediction: Prediction, arrays: dict[str, Tensor], extras: _Extras) -> Tensor:
        """`arrays` and `extras` are what this kind of strategy finds on `self`."""
        arrays = {"visible": step.visible, "masked": step.masked, "confidence": step.confidence} | arrays
        ask = self._ask_batch if self.takes_batch else self._ask_each
        return ask(step, prediction, arrays, extras)

    def _ask_each(self, step: Step, prediction: Prediction, arrays: dict[str, Tensor], extras: _Extras) -> Tensor:
        """Each sample gets a call of its own, so that batches have no say."""
        chosen, seeds = torch.zeros_like(step.canvas.masked), step.addresses(f"{self.purpose} seed")[:, 0].tolist()
        memory = self.memory(step)
        for view, logits in with_logits(self.owner, step, prediction):
            rows = range(view.rows.start, view.rows.stop)
            # Arrays are made for all of these rows at once, which is quicker, and then split.
            known = min(len(memory.histories[row]) for row in rows)
            sequences = [each.split(1) for each in view.sequences(memory.canvases[known:])]
            widened, answers = {name: each.split(1) for name, each in view.arrays(arrays).items()}, []
            for place, row in enumerate(rows):
                sample, history = replace(view, rows=slice(row, row + 1)), memory.histories[row]
                history += [each[place] for each in sequences[len(history) - known :]]
                instance, shown = self._instance(step, row), list(history)
                given = {name: each[place] for name, each in widened.items()}
                instance._given = sample.attributes(self.purpose) | given | extras(sample, instance)
                seed_global_generators(seeds[row] % 2**32, view.device)
                with unwritten(self.owner, instance, shown, logits[place]), self._running("select", step, row):
                    answer = instance.select(logits[place], shown, step.index)
                chosen[sample.rows] = sample.narrow(answer, "returned", torch.bool)
                answers.append(answer.cpu())
            if torch.cat(answers)[:, : view.prompt_length].any():
                raise self.owner.fault(
                    f"selected the prompt, which is the first {view.prompt_length} positions and must stay. "
                    "Choose among self.visible or self.masked"
                )
        return chosen

    def _ask_batch(self, step: Step, prediction: Prediction, arrays: dict[str, Tensor], extras: _Extras) -> Tensor:
        """Whose products they are shows only in a call for one sample, so a plug-in that has any gets such calls."""
        view, chosen = whole_batch(self.owner, step, prediction), torch.zeros_like(step.canvas.masked)
        if self._multiplies:
            for row in step.active.nonzero()[:, 0].tolist():
                chosen[row] = self._ask_rows(replace(view, rows=slice(row, row + 1)), prediction, arrays, extras)[0]
            return chosen
        before = int(step.meter.work.plugin_flops[0])
        chosen = self._ask_rows(view, prediction, arrays, extras)
        if len(chosen) > 1 and step.meter.work.plugin_flops[0] > before:
            self._multiplies.add(True)
            raise StartAgain
        return chosen

    def _ask_rows(self, view: View, prediction: Prediction, arrays: dict[str, Tensor], extras: _Extras) -> Tensor:
        step, row, memory = view.step, view.rows.start, self.memory(view.step)
        instance, history = self._instance(step, row), memory.histories[row]
        history += view.sequences(memory.canvases[len(history) :])
        instance._given = view.attributes(self.purpose) | view.arrays(arrays) | extras(view, instance)
        before, shown = _global_generators(), list(history)
        with unwritten(self.owner, instance, shown), self._running("select_batch", step, row):
            answer = instance.select_batch(view.reader(prediction), shown, step.index)
        if _global_generators() != before:
            raise self.owner.fault(
                "drew random numbers in select_batch, so its samples would depend on the batch. Use self.uniform"
            )
        return view.narrow(answer, "returned", torch.bool)

    @contextmanager
    def _running(self, part: str, step: Step, row: int) -> Iterator[None]:
        with self.owner.blame(part), step.meter.work.of_plugin(row):
            yield

    def _instance(self, step: Step, row: int) -> Any:
        memory = self.memory(step)
        if row not in memory.instances:
            with step.meter.work.of_plugin(row):
                memory.instances[row] = self.owner.instance(self.kind, self.fixed)
        return memory.instances[row]


@dataclass(frozen=True)
class _PluginRule(Rule):
    caller: _Caller
    adaptive = True

    @property
    def warm_up(self) -> float:
        return self.caller.kind.warmup

    def select(self, step: Step) -> Tensor:
        kind, visible = self.caller.kind, step.visible
        self.caller.memory(step).canvases.append(step.canvas)
        if step.index < share_of(self.warm_up, step.block.steps):
            return torch.zeros_like(visible)

        counts = cache(partial(remask_counts, step=step))

        def extras(view: View, instance: Any) -> dict[str, Any]:
            return {"worst": lambda score: view.top(score, visible, counts(instance.fraction)[view.rows])}

        return self.caller.select(step, step.predict() if kind.extra_pass else step.draft, {}, extras)


@dataclass(frozen=True, kw_only=True)
class _PluginOrder(Order):
    caller: _Caller
    adaptive = True

    def choose(self, step: Step) -> Choice:
        self.caller.memory(step).canvases.append(step.canvas)
        masked, counts = step.masked, self.count(step)
        candidates: Candidates = step.draw(masked)
        confidence = torch.where(masked, candidates.confidence, step.confidence)
        noisy = (confidence, step.perturb(torch.zeros_like(confidence))) if step.settings.unmask_temp else None

        def extras(view: View, instance: Any) -> dict[str, Any]:
            own = counts[view.rows]
            count = own.clone() if self.caller.takes_batch else int(own)
            return {"count": count, "best": lambda score: view.top(score, masked, own, noisy)}

        arrays = {"candidates": candidates.tokens, "confidence": confidence}
        chosen = self.caller.select(step, step.draft, arrays, extras)
        # An order with a dial sets its own pace, so without a floor its last pass would write all that is left.
        if self.caller.kind.dial is not None:
            chosen = self.at_least_count(step, chosen, candidates.confidence)
        return chosen, candidates


def _global_generators() -> tuple[object, ...]:
    """The generators' states. That of a GPU can be read without waiting for it."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    _, keys, *place = np.random.get_state()
    return *(state.numpy().tobytes() for state in states), np.asarray(keys).tobytes(), place, random.getstate()
